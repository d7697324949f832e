import pytest

import ina_async as ina


@pytest.fixture
def run_engine(monkeypatch):
    """A function that runs a seeded search over `x` in [0, 1], with a short retry backoff."""
    monkeypatch.setattr("ina_async.scheduling.retries.INITIAL_BACKOFF_SECONDS", 0.02)

    def run_search(objective, trials=4, **options):
        options = {"seed": 0, "backend": "thread", "strategy": "adaptive"} | options
        return ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=trials, **options).run_sync()

    return run_search


@pytest.fixture
def short_outage_limits(monkeypatch):
    """Make a run stop waiting for the end of an outage almost at once."""
    for name in ("MIN_DELAY_LIMIT_SECONDS", "NEW_ERROR_DELAY_LIMIT_SECONDS"):
        monkeypatch.setattr(f"ina_async.scheduling.outage.{name}", 0.1)
