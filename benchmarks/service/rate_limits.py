"""Tune against a local API with a rate limit, with three engines at once."""

import json
import math
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import httpx
import numpy as np
from aiolimiter import AsyncLimiter

import ina_async as ina

from ..common import make_unit_cube, print_header, print_row

REQUESTS_PER_SECOND = 20
#: The API's token bucket holds this many requests.
BURST_SIZE = 3
RESPONSE_SECONDS = 0.05
ENGINE_COUNT = 3
TRIAL_COUNT = 60
WORKER_COUNT = 8
SEED_COUNT = 15


class MockApi(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, requests_per_second):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.accepted_times, self.rejected_count = [], 0
        self._rate, self._lock = requests_per_second, threading.Lock()
        self._tokens, self._refill_time = BURST_SIZE, time.monotonic()

    def admit_request(self):
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self._tokens + (now - self._refill_time) * self._rate, BURST_SIZE)
            self._refill_time = now
            if self._tokens < 1:
                self.rejected_count += 1
                return False
            self._tokens -= 1
            self.accepted_times.append(now)
            return True


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        params = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.server.admit_request():
            self.send_response(HTTPStatus.TOO_MANY_REQUESTS)
            self.send_header("Retry-After", "1")
            self.end_headers()
            return
        time.sleep(RESPONSE_SECONDS)
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.wfile.write(str(sum((x - 0.3) ** 2 for x in params.values())).encode())

    def log_message(self, *arguments):
        pass


async def run_engines(api, has_limiter, seeds):
    async def objective(params):
        response = await client.post(f"http://127.0.0.1:{api.server_port}", json=params)
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise ina.RetryAfter(response.headers["Retry-After"])
        return response.raise_for_status().json()

    limiter = AsyncLimiter(1, 1 / REQUESTS_PER_SECOND) if has_limiter else None
    options = {"trials": TRIAL_COUNT, "workers": WORKER_COUNT, "limiter": limiter}
    engines = [ina.Engine(objective, make_unit_cube(4), seed=seed, **options) for seed in seeds]
    async with httpx.AsyncClient(trust_env=False) as client, anyio.create_task_group() as group:
        for engine in engines:
            group.start_soon(engine.run)
    return [engine.snapshot() for engine in engines]


def main():
    print_header("Setting", "Rejected", "Rate used", "Failed trials", "log10 of the best score")
    for name, rate, has_limiter, engine_count in [
        ("No limit, one engine at a time", 1e9, False, 1),
        ("No limit", 1e9, False, ENGINE_COUNT),
        ("Shared limiter and `RetryAfter`", REQUESTS_PER_SECOND, True, ENGINE_COUNT),
        ("`RetryAfter` alone", REQUESTS_PER_SECOND, False, ENGINE_COUNT),
    ]:
        results, rejected_count, accepted_count, seconds = [], 0, 0, 0
        for first_seed in range(0, SEED_COUNT, engine_count):
            with MockApi(rate) as api:
                threading.Thread(target=api.serve_forever, daemon=True).start()
                seeds = range(first_seed, first_seed + engine_count)
                results += anyio.run(run_engines, api, has_limiter, seeds)
                api.shutdown()
            rejected_count += api.rejected_count
            accepted_count += len(api.accepted_times)
            seconds += api.accepted_times[-1] - api.accepted_times[0] + 1 / rate
        scores = np.log10([result.best.score for result in results])
        print_row(
            name,
            f"{rejected_count / (rejected_count + accepted_count):.1%}",
            f"{accepted_count / seconds / rate:.1%}" if rate == REQUESTS_PER_SECOND else "",
            sum(len(result.failures) for result in results),
            f"{scores.mean():.2f} ± {scores.std(ddof=1) / math.sqrt(len(scores)):.2f}",
        )
