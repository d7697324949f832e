"""How the built-in strategies behave in a `Search`: seeding, convergence, failures and cost."""

import math
import random

import numpy as np
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}


def compute_loss(params):
    return (params["x"] - 1.3) ** 2 + (params["y"] + 2.1) ** 2


def run_trials(search, objective, max_trial_count):
    """Ask and tell up to `max_trial_count` times, and return all trials of `search`."""
    while search.asked < max_trial_count and (trial := search.ask()):
        search.tell(trial, objective(trial.params))
    return search.result().trials


@pytest.mark.parametrize("strategy", ["classic", "adaptive", "guided"])
def test_seed_determines_trials_and_global_random_state_is_unchanged(strategy):
    random_state = random.getstate(), str(np.random.get_state())
    trials, same_seed_trials, other_seed_trials = (
        run_trials(ina.Search(SPACE, strategy=strategy, seed=seed), compute_loss, 25)
        for seed in (1, 1, 2)
    )
    assert trials == same_seed_trials != other_seed_trials
    assert random_state == (random.getstate(), str(np.random.get_state()))


def test_classic_local_steps_use_parameter_units():
    space = {"trees": ina.Int(1, 10_000), "rate": ina.Float(0, 1), "kind": ina.Choice(list("abc"))}
    start_point = {"trees": 5000, "rate": 0.99, "kind": "b"}
    search = ina.Search(space, strategy="classic", seed=0, start_from=[start_point])
    trials = run_trials(search, lambda params: 0, 200)
    local_params = [trial.params for trial in trials if trial.horizon == "local"]
    for params in local_params:
        assert abs(params["trees"] - 5000) <= 5
        assert params["kind"] == "b"
        assert 0 < params["rate"] < 1
    assert min(params["rate"] for params in local_params) < 0.2


@pytest.mark.parametrize(
    ("strategy", "max_loss"), [("classic", 0.3), ("adaptive", 0.03), ("guided", 1e-5)]
)
def test_strategy_converges_on_quadratic(strategy, max_loss):
    searches = [ina.Search(SPACE, strategy=strategy, seed=seed) for seed in range(3)]
    best_losses = [
        min(trial.score for trial in run_trials(search, compute_loss, 80)) for search in searches
    ]
    assert np.median(best_losses) < max_loss


@pytest.mark.slow
def test_guided_avoids_failing_regions():
    choice_space = {name: ina.Choice([0, 1, 9]) for name in "abcde"}

    def objective(params):
        return ValueError() if 9 in params.values() else sum(params.values())

    def count_failures(space, seed):
        trials = run_trials(ina.Search(space, seed=seed), objective, 60)
        return sum(trial.status == "failed" for trial in trials)

    # Random search fails 52 times. Only 32 points of `choice_space` succeed, so 28 is the minimum.
    assert np.median([count_failures(choice_space, seed) for seed in range(5)]) <= 30
    mixed_space = choice_space | {"x": ina.Float(0, 1)}
    assert np.median([count_failures(mixed_space, seed) for seed in range(5)]) < 26


@pytest.mark.slow
def test_guided_converges_despite_random_failures():
    def find_best_score(seed):
        rng = random.Random(seed)

        def objective(params):
            if rng.random() < 0.6:
                return None
            return compute_loss(params) + (params["z"] - params["w"]) ** 2

        search = ina.Search(SPACE | {"z": ina.Float(0, 1), "w": ina.Float(0, 1)}, seed=seed)
        run_trials(search, objective, 100)
        return search.best.score

    assert np.median([find_best_score(seed) for seed in range(5)]) < 0.01


def test_guided_spreads_out_pending_trials():
    search = ina.Search(SPACE, seed=0)
    run_trials(search, lambda params: math.sin(params["x"]) + math.cos(2 * params["y"]), 12)
    points = np.array([list(search.ask().params.values()) for _ in range(32)])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    assert np.median(distances.min(axis=1)) > 0.2


@pytest.mark.slow
def test_guided_prefers_fast_trials_with_weigh_time():
    def sum_durations(seed, weigh_time):
        search = ina.Search(SPACE | {"size": ina.Float(0, 5)}, seed=seed, weigh_time=weigh_time)
        total_seconds = 0
        for _ in range(50):
            trial = search.ask()
            total_seconds += (seconds := math.exp(trial.params["size"]))
            search.tell(trial, abs(compute_loss(trial.params) - 1), seconds=seconds)
        return total_seconds

    ratios = [
        sum_durations(seed, weigh_time=True) / sum_durations(seed, weigh_time=False)
        for seed in range(7)
    ]
    assert np.median(ratios) < 0.5


@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_guided_handles_scores_of_any_magnitude(scale):
    search = ina.Search(SPACE, seed=0)
    trials = run_trials(search, lambda params: scale * (compute_loss(params) - 30), 40)
    assert all(trial.status == "ok" for trial in trials)
    assert scale == 0 or min(compute_loss(trial.params) for trial in trials) < 0.01
