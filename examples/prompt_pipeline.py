"""Tunes a prompt pipeline behind a noisy HTTP service, with an outcome constraint on latency."""

import asyncio
import json
import math
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import ina_async as ina

QUESTION_COUNT = 50
SPACE = {
    "model": ina.Choice(["small", "medium", "large"]),
    "examples": ina.Int(0, 8),
    "passages": ina.Int(1, 20, log=True),
    "temperature": ina.Float(0, 1.5),
}


class PipelineHandler(BaseHTTPRequestHandler):
    """A mock service that returns the accuracy on a random sample of questions, and a latency."""

    def do_POST(self):
        settings = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model_size = ["small", "medium", "large"].index(settings["model"])
        context_size = settings["passages"] * (1 + settings["examples"])
        logit = 0.5 * model_size + 0.4 * math.log(context_size) - 0.7
        success_probability = 1 / (1 + math.exp(2 * (settings["temperature"] - 0.3) ** 2 - logit))
        rng = random.Random(settings["seed"])
        correct_count = sum(rng.random() < success_probability for _ in range(QUESTION_COUNT))
        latency = 2.5**model_size * (100 + 20 * settings["examples"] + 15 * settings["passages"])
        metrics = {
            "accuracy": correct_count / QUESTION_COUNT,
            "latency": latency * rng.gauss(1, 0.03),
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(metrics).encode())

    def log_message(self, *arguments):
        pass


async def tune_pipeline(url):
    async with httpx.AsyncClient(trust_env=False) as client:

        async def objective(params):
            # Each replicate has its own seed, so it samples different questions.
            response = await client.post(url, json=params | {"seed": ina.current_trial().seed})
            return response.raise_for_status().json()

        return await ina.Engine(
            objective,
            SPACE,
            direction={"accuracy": "maximize"},
            require={"latency": ina.AtMost(800)},
            noisy=True,
            trials=100,
            workers=4,
            seed=0,
            reproducible=True,
        ).run()


with ThreadingHTTPServer(("127.0.0.1", 0), PipelineHandler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    result = asyncio.run(tune_pipeline(f"http://127.0.0.1:{server.server_port}"))
    server.shutdown()
best, estimate = result.best, result.estimate
print(f"settings {best.params}")
print(f"latency {best.metrics['latency']:.0f} ms")
print(f"accuracy {estimate.mean:.3f} +/- {estimate.error:.3f}, from {estimate.count} replicates")
# The highest single score includes favourable noise, so it overestimates the accuracy.
print(f"highest {max(trial.score for trial in result.trials if trial.feasible):.3f}")
