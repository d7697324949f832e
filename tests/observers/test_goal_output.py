"""How observers show fronts, outcome constraints and estimates."""

import csv
import io
from dataclasses import asdict

import numpy as np
import structlog

import ina_async as ina

PLANE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
TWO_OBJECTIVES = {"error": "minimize", "speed": "maximize"}
SIZE_LIMIT = {"size": ina.AtMost(0.5)}


def compute_metrics(params):
    x, y = params["x"], params["y"]
    return {"error": (1 - x) ** 2 + (y - 0.3) ** 2, "speed": 1 - x, "size": x + y / 10}


def compute_score_and_size(params):
    return {"score": compute_metrics(params)["error"], "size": compute_metrics(params)["size"]}


def compute_noisy_score(params):
    noise = np.random.default_rng(ina.current_trial().seed).normal(0, 0.05)
    return {
        "score": compute_metrics(params)["error"] + noise,
        "size": compute_metrics(params)["size"],
    }


def run_engine(objective, trials=30, **options):
    options = {"seed": 0, "backend": "thread"} | options
    return ina.Engine(objective, PLANE, trials=trials, **options).run_sync()


def test_progress_and_log_show_front_feasibility_and_estimate():
    def run_with_observers(objective, **goal):
        output = io.StringIO()
        with structlog.testing.capture_logs() as entries:
            result = run_engine(objective, 8, observers=[ina.Progress(output), "structlog"], **goal)
        return result, output.getvalue().splitlines()[-1], entries[-1]

    result, line, entry = run_with_observers(compute_metrics, direction=TWO_OBJECTIVES)
    assert line.endswith(f"front of {len(result.front)}, best error {result.best.score:.6g}")
    assert entry["front"] == [trial.number for trial in result.front]
    result, line, entry = run_with_observers(compute_noisy_score, noisy=True)
    assert f"best {result.estimate.mean:.6g} +/- " in line
    assert entry["estimate"] == asdict(result.estimate)
    assert run_with_observers(compute_score_and_size, require={"size": ina.AtLeast(7)})[1].endswith(
        "no feasible trial yet"
    )


def test_csv_has_objectives_feasibility_and_confirmation():
    for objective, goal in [
        (compute_metrics, {"direction": TWO_OBJECTIVES}),
        (compute_noisy_score, {"noisy": True}),
    ]:
        log = ina.CsvLog(f"{objective.__name__}.csv")
        result = run_engine(objective, 8, require=SIZE_LIMIT, observers=[log], **goal)
        rows = csv.DictReader(log.path.read_text().splitlines())
        for row, trial in zip(rows, result.trials, strict=True):
            cells = {name: row.get(f"metric_{name}", row[name]) for name in trial.values}
            assert cells == {name: str(value) for name, value in trial.values.items()}
            assert row["feasible"] == str(trial.feasible)
            assert row.get("confirmation", "") == str(trial.confirmation or "")
