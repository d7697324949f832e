"""How `default=` guides the early search."""

import numpy as np
import pytest

import ina_async as ina
from ina_async.strategies.default_prior import compute_confidence

OPTIMUM = np.array([0.85, 0.15, 0.8, 0.2, 0.9])
SEED_COUNT = 4


def compute_median_loss(defaults, trial_count):
    """Return the best loss after the first trial, which would only evaluate `defaults`."""
    options = [{} if default is None else {"default": default} for default in defaults]
    space = {f"x{axis}": ina.Float(0, 1, **option) for axis, option in enumerate(options)}
    best_losses = []
    for seed in range(SEED_COUNT):
        search = ina.Search(space, seed=seed)
        for _ in range(trial_count):
            trial = search.ask()
            search.tell(trial, np.abs(list(trial.params.values()) - OPTIMUM).sum())
        best_losses.append(min(trial.score for trial in search.result().trials[1:]))
    return np.median(best_losses)


def test_good_defaults_guide_the_trials_after_the_first():
    assert compute_median_loss(OPTIMUM + 0.08, 8) < 0.6 * compute_median_loss([None] * 5, 8)


def test_wrong_defaults_cost_few_trials():
    assert compute_median_loss(1 - OPTIMUM, 28) < compute_median_loss([None] * 5, 20)


@pytest.mark.parametrize(
    ("losses", "expected"), [([1, 2], 1), ([1, 1], 1), ([2, 1], 0.25), ([np.nan, 1], 0.25)]
)
def test_confidence_falls_when_a_result_beats_the_default(losses, expected):
    defaults, points = np.array([0.1, np.nan]), np.array([[0.1, 0.9], [0.7, 0.1]])
    assert compute_confidence(defaults, points, np.array(losses)) == expected


def test_defaults_of_choices_and_inactive_parameters_are_supported():
    space = {
        "kind": ina.Choice(["a", "b", "c"], default="c"),
        "depth": ina.Int(1, 9, default=8, when={"kind": "a"}),
        "rate": ina.Float(0, 1),
    }
    search = ina.Search(space, seed=0)
    for _ in range(25):
        params = (trial := search.ask()).params
        search.tell(trial, params.get("depth", 20) + params["rate"])
    assert search.best.params["depth"] == 1
