import pytest

import ina_async as ina


@pytest.fixture
def run_engine():
    """A function that runs or resumes a seeded search in "run.db", by default over `x`."""

    def run_search(objective, trials=8, space=None, **options):
        options = {"store": "run.db", "backend": "thread", "seed": 0} | options
        space = space or {"x": ina.Float(0, 1)}
        return ina.Engine(objective, space, trials=trials, **options).run_sync()

    return run_search
