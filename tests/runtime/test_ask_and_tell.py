"""`Search` in memory: `tell`, `add`, events and copying."""

import copy
import json
import math
import pickle

import numpy as np
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1), "y": ina.Int(0, 9)}


def test_only_finite_numbers_are_scores():
    search = ina.Search(SPACE, seed=0)
    for score in (math.nan, 3, 1, 2):
        search.tell(search.ask(), score)
    assert search.best.score == 1
    for zero in (0.0, np.float32(0), {"score": 0}):
        trial = search.tell(search.ask(), zero)[0].trial
        assert (trial.status, repr(trial.score)) == ("ok", "0.0")
    invalid_scores = {
        "None": None,
        "'0.3' (str)": "0.3",
        "inf": -math.inf,
        "no 'score'": {"loss": 1},
        "ValueError: no": ValueError("no"),
        "ndarray": np.ones(2),
    }
    for expected_error, invalid_score in invalid_scores.items():
        evaluated, *other_events = search.tell(search.ask(), invalid_score)
        assert (evaluated.trial.status, evaluated.trial.score) == ("failed", None)
        assert expected_error in evaluated.trial.error
        assert not any(isinstance(event, ina.Improved) for event in other_events)


def test_events_serialize_to_strict_json():
    search = ina.Search({"shape": ina.Choice([(1, math.inf)])})
    events = search.tell(search.ask(), {"score": 1, "gap": math.nan, "row": np.arange(2), "f": len})
    records = json.loads(json.dumps([event.to_dict() for event in events], allow_nan=False))
    assert records[0]["trial"]["metrics"] == {"gap": None, "row": [0, 1], "f": str(len)}
    assert [(record["sequence"], record["kind"]) for record in records] == [
        (0, "evaluate"),
        (1, "improve"),
    ]


def test_tell_records_original_params_and_rejects_second_result():
    search = ina.Search(SPACE)
    trial = search.ask()
    trial.params.clear()
    assert search.tell(trial, 1)[0].trial.params.keys() == SPACE.keys()
    with pytest.raises(ina.ConfigError, match="once"):
        search.tell(trial, 1)


def test_tell_rejects_trial_of_another_search():
    search, other_search = (ina.Search(SPACE, strategy="classic", seed=seed) for seed in (0, 1))
    search.ask()
    with pytest.raises(ina.ConfigError, match="another value of 'x'"):
        search.tell(other_search.ask(), 1)


def test_rejected_tell_leaves_trial_pending():
    space = {"depth": ina.Int(0, 9), "kind": ina.Choice([1, True])}
    search = ina.Search(space, start_from=[{"depth": 1, "kind": 1}])
    trial = search.ask()
    for other_params in ({"depth": 2, "kind": 1}, {"depth": 1, "kind": True}):
        with pytest.raises(ina.ConfigError, match="another value"):
            search.tell(ina.Search(space, start_from=[other_params]).ask(), 1)
    with pytest.raises(ina.ConfigError, match="was asked with"):
        search.tell(ina.Search(SPACE).ask(), 1)
    for seconds in ("fast", -1, math.nan):
        with pytest.raises(ina.ConfigError, match="seconds="):
            search.tell(trial, 1, seconds=seconds)
    assert search.tell(trial, 1, seconds=0)[0].trial.seconds == 0


def test_added_point_is_never_proposed():
    search = ina.Search({"n": ina.Int(0, 2), "k": ina.Int(0, 0), "c": ina.Int(0, 0, default=0)})
    search.add({"n": 1}, 5)
    assert sorted(trial.params["n"] for trial in iter(search.ask, None)) == [0, 2]


@pytest.mark.parametrize(
    ("params", "message"), [({"x": 0.5}, "lacks"), ({"x": 7, "y": 1}, "outside"), (3, "dict")]
)
def test_add_rejects_incomplete_or_invalid_params(params, message):
    with pytest.raises(ina.ConfigError, match=message):
        ina.Search(SPACE).add(params, 0)


@pytest.mark.parametrize(
    "copy_search", [copy.copy, copy.deepcopy, lambda search: pickle.loads(pickle.dumps(search))]
)
def test_search_can_be_copied_unless_it_has_store(copy_search):
    def run_trials(search, trial_count):
        for _ in range(trial_count):
            trial = search.ask()
            search.tell(trial.number, (trial.params["x"] - 0.3) ** 2 + abs(trial.params["y"] - 6))
        return [trial.params for trial in search.result().trials]

    search = ina.Search(SPACE, seed=0)
    run_trials(search, 8)
    search_copy = copy_search(search)
    assert run_trials(search_copy, 4) == run_trials(search, 4)
    with pytest.raises(TypeError, match="with a store"):
        copy_search(ina.Search(SPACE, store="search.db"))


def test_result_outside_space_is_stored_and_guides_but_is_never_best():
    space = {"x": ina.Float(0, 1), "kind": ina.Choice(["a", "b"])}
    search = ina.Search(space, strategy="adaptive", seed=0, store="run.db")
    with pytest.raises(ina.SpaceError, match="outside the range"):
        search.add({"x": 1.2, "kind": "a"}, -5)
    with pytest.raises(ina.SpaceError, match="'typo' is not one of"):
        search.add({"x": 1.2, "kind": "a", "typo": 1}, -5, allow_out_of_space=True)
    search.add({"x": 0.1, "kind": "a"}, 3, allow_out_of_space=True)
    search.add({"x": 1.2, "kind": "a"}, -5, allow_out_of_space=True)
    search.add({"x": 0.1, "kind": None}, -9, allow_out_of_space=True)
    stored = ina.load("run.db")
    assert [trial.params["x"] for trial in stored.trials] == [0.1, 1.2, 0.1]
    assert search.best.number == stored.best.number == 0
    assert ina.Search.open("run.db", strategy="adaptive").ask().params["x"] > 0.6


def test_integer_beyond_the_range_of_floats_can_be_added_outside_the_space():
    search = ina.Search({"x": ina.Float(0, 1)})
    search.add({"x": 10**400}, 1, allow_out_of_space=True)
    assert (search.asked, search.best) == (1, None)
