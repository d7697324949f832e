"""The strategies "random" and "grid"."""

import itertools
import pickle

import pytest
from scipy import stats

import ina_async as ina


def run_search(search, trial_count):
    for _ in range(trial_count):
        if trial := search.ask():
            search.tell(trial, sum(trial.params.values()))
    return [tuple(trial.params.values()) for trial in search.result().trials]


def test_random_search_is_uniform_and_ignores_prior():
    preset = ina.load_preset("svm")
    points = run_search(ina.Search(preset, strategy="random", seed=0), 200)
    assert stats.kstest([preset["C"].encode(c) for c, _ in points], "uniform").pvalue > 0.05
    assert points[0] != run_search(ina.Search(preset, seed=0), 1)[0]


def test_grid_search_enumerates_allowed_points_in_order_across_copies():
    space = {"a": ina.Int(1, 3), "b": ina.Float(0, 1, step=0.5)}
    search = ina.Search(space, strategy="grid", constraint=is_allowed)
    run_search(search, 4)
    points = run_search(pickle.loads(pickle.dumps(search)), 20)
    assert points == [p for p in itertools.product([1, 2, 3], [0, 0.5, 1]) if p != (2, 0.5)]


def is_allowed(params):
    return params != {"a": 2, "b": 0.5}


def test_grid_search_names_parameter_without_step():
    with pytest.raises(ina.SpaceError, match=r"\['b'\] have no step"):
        ina.Search({"a": ina.Int(1, 3), "b": ina.Float(0, 1)}, strategy="grid")
