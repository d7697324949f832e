"""Test utilities: an observer that records events, and a conformance check for backends."""

import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

import ina_async as ina

EventT = TypeVar("EventT", bound=ina.Event)
EngineFactory = Callable[..., ina.Engine]
SPACE = {"x": ina.Float(0, 1), "shape": ina.Choice([(1, 2), None])}
#: The limit for each check. It is long because a backend may have to start a cluster.
CHECK_TIMEOUT_SECONDS = 60
HEARTBEAT_INTERVAL_SECONDS = 0.05


class Recorder:
    """An observer that records every event."""

    def __init__(self) -> None:
        self.events: list[ina.Event] = []

    def __call__(self, event: ina.Event) -> None:
        self.events.append(event)

    @property
    def kinds(self) -> list[str]:
        return [event.kind for event in self.events]

    def of(self, kind: type[EventT]) -> list[EventT]:
        """Return the recorded events that are instances of the class `kind`."""
        return [event for event in self.events if isinstance(event, kind)]


async def check_backend(backend: str | ina.Backend, *, plain_functions: bool = True) -> None:
    """Raise `AssertionError` if `backend` does not conform to the `Backend` protocol.

    Pass `plain_functions=False` for a backend that accepts only `async def` objectives.
    """
    checks = [_check_outcomes, _check_concurrency, _check_interruption]
    for check in [*checks, _check_sync_objective] if plain_functions else checks:
        with anyio.move_on_after(CHECK_TIMEOUT_SECONDS) as scope:
            await check(partial(ina.Engine, space=SPACE, backend=backend, seed=0))
        _assert_true(
            not scope.cancelled_caught,
            f"{check.__name__} did not finish in {CHECK_TIMEOUT_SECONDS} seconds",
        )


def _assert_true(condition: object, message: str) -> None:
    # Not an `assert` statement, which `python -O` would remove.
    if not condition:
        raise AssertionError(f"the backend violates the Backend protocol: {message}")


async def _check_outcomes(create_engine: EngineFactory) -> None:
    async def objective(params: dict[str, Any]) -> Any:
        number = ina.current_trial().number
        if number == 1:
            raise ValueError("intentional failure")
        if number == 2:
            raise SystemExit(3)
        ina.report(params["x"] + (number == 11), step=5)  # Trial 11 reports the worst score.
        ina.report(params["x"], step=10)
        return {"score": params["x"], "number": number, "shape": repr(params["shape"])}

    trials = (await create_engine(objective, trials=12, prune=True).run()).trials
    _assert_true(
        trials[1].status == "failed" and "intentional failure" in str(trials[1].error),
        "an exception in the objective did not become a failed trial with that error",
    )
    _assert_true(trials[2].status.is_failure, "SystemExit in the objective did not fail the trial")
    _assert_true(trials[11].status == "pruned", "report() did not prune an unpromising trial")
    for trial in (trials[0], *trials[3:6]):
        expected_metrics = {"number": trial.number, "shape": repr(trial.params["shape"])}
        _assert_true(
            (trial.score, trial.metrics) == (trial.params["x"], expected_metrics),
            f"{trial} does not have the score and metrics that the objective returned",
        )


async def _check_concurrency(create_engine: EngineFactory) -> None:
    """Run trials until two overlap in time, then check their worker indices."""

    async def objective(params: dict[str, Any]) -> Any:
        start = time.time()
        await anyio.sleep(0.25)
        worker_index = ina.current_trial().worker
        return {"score": 0, "worker": worker_index, "start": start, "end": time.time()}

    async with create_engine(objective, workers=2).start() as run:
        async for event in run.events():
            if isinstance(event, ina.Evaluated):
                _assert_true(event.trial.status == "ok", f"{event.trial} did not succeed")
                spans = [trial.metrics for trial in run.snapshot().trials if trial.metrics]
                overlapping_workers = [
                    {first["worker"], second["worker"]}
                    for first in spans
                    for second in spans
                    if first["start"] < second["start"] < first["end"]
                ]
                if overlapping_workers:
                    _assert_true(
                        overlapping_workers[0] == {0, 1},
                        f"concurrent trials had worker indices {overlapping_workers[0]}; "
                        "expected {0, 1}",
                    )
                    return


async def _check_interruption(create_engine: EngineFactory) -> None:
    """Let trial 0 time out and cancel trial 2, then check that neither is still running."""
    heartbeat_file = Path(tempfile.gettempdir(), f"ina-heartbeat-{uuid.uuid4().hex}")

    async def objective(params: dict[str, Any]) -> float:
        if ina.current_trial().number in (0, 2):
            for _ in range(round(CHECK_TIMEOUT_SECONDS / HEARTBEAT_INTERVAL_SECONDS)):
                heartbeat_file.touch()
                await anyio.sleep(HEARTBEAT_INTERVAL_SECONDS)
        return 0

    try:
        async with create_engine(objective, trial_timeout=1).start() as run:
            async for event in run.events():
                if isinstance(event, ina.Proposed) and event.trial.number == 2:
                    run.cancel()
            statuses = [trial.status for trial in (await run.result()).trials]
    except ina.ConfigError:  # The backend has `can_interrupt = False`.
        return
    finally:
        heartbeat_file.unlink(missing_ok=True)
    expected_statuses = ["timeout", "ok", "cancelled"]
    _assert_true(
        statuses == expected_statuses, f"statuses {statuses}; expected {expected_statuses}"
    )
    await anyio.sleep(6 * HEARTBEAT_INTERVAL_SECONDS)
    _assert_true(not heartbeat_file.exists(), "a trial kept running after it was interrupted")


async def _check_sync_objective(create_engine: EngineFactory) -> None:
    offset = 10
    result = await create_engine(lambda params: params["x"] + offset, trials=2).run()
    _assert_true(
        all(trial.score == trial.params["x"] + offset for trial in result.trials),
        "a synchronous closure did not return the expected scores",
    )
