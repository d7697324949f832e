"""The guided strategy with outliers, subspaces, optima on bounds and large spaces."""

import math
import random
import tracemalloc

import numpy as np
import pytest

import ina_async as ina
from ina_async.strategies.guided import MAX_PARAMETERS

PLANE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}


def compute_quadratic(params):
    return (params["x"] - 1.3) ** 2 + (params["y"] + 2.1) ** 2


def find_best_trial(space, objective, trial_count, seed=0):
    search = ina.Search(space, seed=seed)
    for _ in range(trial_count):
        trial = search.ask()
        search.tell(trial, objective(trial.params))
    return search.best


def test_search_on_plateau_finds_small_region():
    def is_region_found(seed):
        center, radius = np.random.default_rng([seed, 1]).uniform(-4, 4, 2), math.sqrt(3 / math.pi)
        search = ina.Search(PLANE, seed=seed)
        for _ in range(60):
            trial = search.ask()
            if math.dist(trial.params.values(), center) < radius:
                return True
            search.tell(trial, 0)
        return False

    # The region is 3% of the space, which 60 random points find with a probability of 84%.
    assert sum(map(is_region_found, range(40))) >= 38


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_search_leaves_flat_optimum_for_narrow_basin(seed):
    space = {name: ina.Float(0, 1) for name in ("x", "y", "idle1", "idle2", "idle3")}

    def objective(params):
        point = params["x"], params["y"]
        wide_basin = 1 + max(math.dist(point, (0.35, 0.4)) - 0.12, 0)
        return min(wide_basin, 0.8 + 6 * math.dist(point, (0.85, 0.9)))

    assert find_best_trial(space, objective, 250, seed).score < 0.81


@pytest.mark.parametrize("location", ["a region", "at random"])
def test_huge_score_is_no_worse_than_failure(location):
    def compute_regret(bad_score, seed):
        draw_uniform = random.Random(seed).random

        def objective(params):
            is_bad = params["x"] < 0 if location == "a region" else draw_uniform() < 0.15
            return bad_score if is_bad else compute_quadratic(params)

        return find_best_trial(PLANE, objective, 40, seed).score

    huge, failed = (
        np.median([compute_regret(bad_score, seed) for seed in range(3)])
        for bad_score in (1e9, math.nan)
    )
    assert huge < 10 * failed < 0.01


def test_corner_optimum_is_reached_exactly():
    space = {f"x{axis}": ina.Float(0, 1) for axis in range(8)}
    assert find_best_trial(space, lambda params: sum(params.values()), 20).score == 0


def test_subspace_with_poor_start_is_still_optimized():
    space = {"model": ina.Choice(["easy", "hard"]), "z": ina.Float(0, 1, when={"model": "easy"})}
    space |= {name: ina.Float(-5, 5, when={"model": "hard"}) for name in "xy"}

    def objective(params):
        return (
            0.3 + params["z"] ** 2 if "z" in params else math.log1p(10 * compute_quadratic(params))
        )

    assert [find_best_trial(space, objective, 120, seed).params["model"] for seed in range(2)] == [
        "hard"
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize("parameter", [ina.Float(0, 1), ina.Choice(range(24))])
def test_large_space_uses_little_memory(parameter):
    find_best_trial(PLANE, compute_quadratic, 5)  # Exclude the lazy imports from the measurement.
    tracemalloc.start()
    find_best_trial({f"x{axis}": parameter for axis in range(1000)}, lambda p: sum(p.values()), 9)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6


def test_too_many_parameters_are_rejected_at_construction():
    space = {f"x{axis}": ina.Float(0, 1) for axis in range(MAX_PARAMETERS + 1)}
    with pytest.raises(ina.SpaceError, match=r"at most 5,000.*adaptive"):
        ina.Search(space)
    assert len(ina.Search(space, strategy="adaptive").ask().params) == len(space)
