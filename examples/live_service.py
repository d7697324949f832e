"""A FastAPI service whose clients start, watch and steer runs, which continue after a restart.

Requires fastapi and uvicorn. Run `python examples/live_service.py [PORT]` and open the printed URL.
It has no authentication, so add yours before it listens on anything but loopback.
"""

import json
import math
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, RootModel, ValidationError

import ina_async as ina

RUNS_DIRECTORY = Path("runs")
MAX_BODY_BYTES = 20_000
MAX_PARAMETER_COUNT = 30
MAX_LIVE_RUN_COUNT = 100
#: A browser has six connections per server for all tabs, and uvicorn's shutdown waits for open
#: streams. So a live stream ends after this long, and the browser reconnects with its last id.
STREAM_SECONDS = 1.0
WorkerCount = Annotated[int, Field(ge=1, le=16)]


async def train_model(params):
    """Stands in for your objective."""
    numbers = [value for value in params.values() if isinstance(value, int | float)]
    loss = sum(math.log1p(abs(number - 2)) for number in numbers)
    for epoch in range(10):
        await anyio.sleep(0.2)
        ina.report(loss + 2 * 0.6**epoch, epoch)
    return loss


class Settings(BaseModel):
    space: dict[str, Any]
    trials: Annotated[int, Field(ge=1, le=2000)] = 200
    workers: WorkerCount = 4
    is_paused: bool = False


@dataclass
class Job:
    """A client's run. Its store has the trials, and a JSON file beside that has `settings`."""

    store: Path
    settings: Settings
    run: ina.Run | None = None
    #: The state of a job without a `run`, which ended before this process started.
    stored_state: str = "not started"

    async def start_run(self):
        space = await anyio.to_thread.run_sync(ina.parse_space, self.settings.space)
        if len(space) > MAX_PARAMETER_COUNT:
            raise HTTPException(413, f"a space may have at most {MAX_PARAMETER_COUNT} parameters")
        engine = ina.Engine(
            train_model,
            space,
            trials=self.settings.trials,
            workers=self.settings.workers,
            limiter=app.state.limiter,
            store=self.store,
            version="1",  # Change it when train_model's scores change.
        )
        self.run = await app.state.task_group.start(engine.serve)
        if self.settings.is_paused:
            self.run.pause()

    def save_settings(self, **changes):
        self.settings = self.settings.model_copy(update=changes)
        (temporary_path := self.store.with_suffix(".tmp")).write_text(
            self.settings.model_dump_json(), encoding="utf-8"
        )
        temporary_path.replace(self.store.with_suffix(".json"))

    @property
    def is_live(self):
        return self.run is not None and not self.run.done

    def get_state(self):
        return (
            describe_result(self.run.snapshot(), self.run.is_paused)
            if self.run
            else self.stored_state
        )


def describe_result(result, is_paused=False):
    if result.reason:
        return "failed" if result.error else "stopped" if result.stop_cause else "finished"
    return "stopping" if result.stop_cause else "paused" if is_paused else "running"


async def restore_job(path):
    settings = Settings.model_validate_json(path.read_bytes())
    job = jobs[path.stem] = Job(path.with_suffix(".db"), settings)
    try:
        result = await anyio.to_thread.run_sync(ina.load, job.store)
        # A shutdown cancels a run, and a kill leaves it with neither a reason nor a cause.
        if result.stop_cause == "cancelled" or not (result.reason or result.stop_cause):
            await job.start_run()
        job.stored_state = describe_result(result) if result.reason else "stopped"
    except ina.InaError as error:  # One damaged store must not keep the service down.
        job.stored_state = f"failed: {error}"


@asynccontextmanager
async def lifespan(app):
    app.state.limiter = anyio.Semaphore(64)  # The limit on concurrent trials, over all runs.
    # Runs belong to the application's task group, so they outlive the request that starts them.
    async with anyio.create_task_group() as app.state.task_group:
        for path in sorted(RUNS_DIRECTORY.glob("*.json")):
            await restore_job(path)
        yield
        app.state.task_group.cancel_scope.cancel()


jobs: dict[str, Job] = {}
app = FastAPI(lifespan=lifespan)


@app.exception_handler(ina.InaError)
@app.exception_handler(ValidationError)
async def report_error(request, error):
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, ValueError) else 409)


async def read_body(request: Request):
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY_BYTES:
            raise HTTPException(413, f"a request may have at most {MAX_BODY_BYTES} bytes")
    return body


async def find_job(name: str):
    if name not in jobs:
        raise HTTPException(404, "there is no such run")
    return jobs[name]


async def find_live_job(job: Annotated[Job, Depends(find_job)]):
    if not job.is_live:
        raise HTTPException(409, "the run has already ended")
    return job


Body = Annotated[bytes, Depends(read_body)]
LiveJob = Annotated[Job, Depends(find_live_job)]


@app.get("/")
async def get_page():
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.get("/runs")
async def list_runs():
    return [
        {"name": name, "state": job.get_state(), "workers": job.settings.workers}
        for name, job in jobs.items()
    ]


@app.post("/runs")
async def create_run(body: Body):
    if sum(job.is_live for job in jobs.values()) >= MAX_LIVE_RUN_COUNT:
        raise HTTPException(429, f"at most {MAX_LIVE_RUN_COUNT} runs may be live at once")
    job = Job(RUNS_DIRECTORY / f"{time.time_ns():x}.db", Settings.model_validate_json(body))
    await job.start_run()
    job.save_settings()
    jobs[job.store.stem] = job
    return {"name": job.store.stem}


@app.post("/runs/{name}/enqueue")
async def enqueue_trial(job: LiveJob, body: Body):
    job.run.enqueue_trial(RootModel[dict].model_validate_json(body).root)


@app.post("/runs/{name}/abort/{number}")
async def abort_trial(job: LiveJob, number: int):
    job.run.abort_trial(number)


@app.post("/runs/{name}/workers/{count}")
async def set_worker_count(job: LiveJob, count: WorkerCount):
    job.run.set_worker_count(count)
    job.save_settings(workers=count)


@app.post("/runs/{name}/{command}")
async def control_run(job: LiveJob, command: Literal["pause", "resume", "stop"]):
    getattr(job.run, command)()
    job.save_settings(is_paused=job.run.is_paused)


@app.get("/runs/{name}/events")
async def stream_events(
    job: Annotated[Job, Depends(find_job)], last_event_id: Annotated[str, Header()] = ""
):
    async def generate_messages():
        deadline = anyio.current_time() + (STREAM_SECONDS if job.is_live else math.inf)
        yield "retry: 100\n\n"
        try:
            after = last_event_id
            events = job.run.events(after) if job.run else ina.stream_events(job.store, after)
            while True:
                with anyio.CancelScope(deadline=deadline) as scope:  # Never around a yield.
                    event = await anext(events)
                if scope.cancelled_caught:
                    return
                yield f"id: {event.id}\ndata: {json.dumps(event.to_dict())}\n\n"
        except StopAsyncIteration:
            yield "event: end\ndata: null\n\n"
        except ina.InaError as error:
            yield f"event: end\ndata: {json.dumps(str(error))}\n\n"

    return StreamingResponse(generate_messages(), media_type="text/event-stream")


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, access_log=False)
