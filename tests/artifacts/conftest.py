import pytest

import ina_async as ina


@pytest.fixture
def run_engine():
    """A function that runs a seeded search over `x` in [0, 1], in threads."""

    def run_search(objective, trials=4, **options):
        options = {"seed": 0, "backend": "thread", "strategy": "adaptive"} | options
        return ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=trials, **options).run_sync()

    return run_search


@pytest.fixture
def save_model():
    """An objective that writes its score to the file "model" in its trial's directory."""

    def objective(params):
        (ina.current_trial().folder / "model").write_text(str(params["x"]))
        return {"score": params["x"], "other": abs(params["x"] - 0.2)}

    return objective
