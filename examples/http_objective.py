"""An async objective that requests each score from a local HTTP service, eight at a time."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import ina_async as ina


class LoadTestHandler(BaseHTTPRequestHandler):
    """A mock service that returns a latency for a pool size and a cache fraction."""

    def do_POST(self):
        settings = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(0.02)
        latency = 20 + abs(settings["pool"] - 24) + 80 * (settings["cache"] - 0.7) ** 2
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"latency": latency}).encode())

    def log_message(self, *arguments):
        pass


async def tune_service(url):
    async with httpx.AsyncClient(trust_env=False) as client:

        async def objective(params):
            response = await client.post(url, json=params)
            return response.raise_for_status().json()["latency"]

        space = {"pool": ina.Int(1, 128, log=True), "cache": ina.Float(0, 1)}
        return await ina.Engine(objective, space, trials=60, workers=8, trial_timeout=10).run()


with ThreadingHTTPServer(("127.0.0.1", 0), LoadTestHandler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    best = asyncio.run(tune_service(f"http://127.0.0.1:{server.server_port}")).best
    server.shutdown()
print(f"best {best.score:.3g} at {best.params}")
