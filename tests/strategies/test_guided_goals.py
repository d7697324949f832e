"""The guided strategy with multiple objectives, outcome constraints and noise."""

import math

import numpy as np
import pytest

import ina_async as ina

PLANE = {"x": ina.Float(0, 1), "y": ina.Float(0, 1)}
TWO_OBJECTIVES = {"error": "minimize", "speed": "maximize"}
SIZE_LIMIT = {"size": ina.AtMost(0.5)}
CONDITIONAL_SPACE = {"model": ina.Choice(list("abc")), "x": ina.Float(0, 1, when={"model": "a"})}
EXTREME_VALUES = {
    "constant": lambda rng: 1.0,
    "huge": lambda rng: rng.choice([1e300, -1e300, 1e-300, rng.random()]),
    "mostly failing": lambda rng: rng.random() if rng.random() < 0.2 else math.nan,
}


def compute_metrics(params):
    x, y = params["x"], params["y"]
    return {"error": (1 - x) ** 2 + (y - 0.3) ** 2, "speed": 1 - x, "size": x + y / 10}


def compute_score_and_size(params):
    return {"score": compute_metrics(params)["error"], "size": compute_metrics(params)["size"]}


def run_search(objective, trials, space=PLANE, batch_size=1, **goal):
    search = ina.Search(space, seed=0, **goal)
    for _ in range(trials // batch_size):
        for trial in filter(None, [search.ask() for _ in range(batch_size)]):
            search.tell(trial, objective(trial.params))
    return search


@pytest.mark.parametrize("batch_size", [1, 4])
def test_trials_cover_whole_front(batch_size):
    front = run_search(compute_metrics, 40, batch_size=batch_size, direction=TWO_OBJECTIVES).front
    optimal_xs = sorted(trial.params["x"] for trial in front if abs(trial.params["y"] - 0.3) < 0.1)
    assert np.diff([0, *optimal_xs, 1]).max() < 0.12


def test_optimum_on_boundary_of_small_feasible_region_is_found():
    def objective(params):
        return {"score": params["x"], "gap": math.dist(params.values(), (0.9, 0.1))}

    best = run_search(objective, 40, require={"gap": ina.AtMost(0.05)}).best
    assert best.score == pytest.approx(0.85, abs=0.003)


def test_recommended_point_is_more_accurate_than_noise_level():
    rng = np.random.default_rng(0)

    def objective(params):
        return compute_score_and_size(params) | {
            "score": compute_metrics(params)["error"] + rng.normal(0, 0.1)
        }

    best = run_search(objective, 50, noisy=True, require=SIZE_LIMIT).best
    assert best.feasible and compute_metrics(best.params)["error"] < 0.32  # The minimum is 0.277.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", EXTREME_VALUES)
@pytest.mark.parametrize(
    "goal",
    [
        {"direction": dict.fromkeys(["score", "a", "b", "c"], "maximize")},
        {"require": {"a": ina.AtLeast(0.9), "b": ina.AtMost(2)}},
        {"require": {"a": ina.AtMost(0.9)}, "noisy": True},
    ],
)
def test_extreme_outcomes_cause_no_error_or_warning(goal, values):
    rng = np.random.default_rng(0)

    def objective(params):
        return dict.fromkeys(["score", "b"], EXTREME_VALUES[values](rng)) | {
            "a": rng.random(),
            "c": 0,
        }

    assert run_search(objective, 24, CONDITIONAL_SPACE, batch_size=3, **goal).asked == 24


def test_choice_with_poor_first_results_is_retried():
    success_probabilities, rng, evaluated_choices = (
        {"a": 0.5, "b": 0.5, "c": 0.8},
        np.random.default_rng(0),
        [],
    )

    def objective(params):
        evaluated_choices.append(model := params["model"])
        is_forced_failure = model == "c" and evaluated_choices.count(model) <= 2
        return float(not is_forced_failure and rng.random() < success_probabilities[model])

    space = {"model": ina.Choice(list(success_probabilities))}
    assert run_search(objective, 150, space, noisy=True, direction="maximize").best.params == {
        "model": "c"
    }
