"""Defaults and `start_from`: start points. `transfer/` tests presets and earlier runs."""

import pytest

import ina_async as ina

SPACE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}


def compute_loss(params):
    return (params["x"] - 1.3) ** 2 + (params["y"] + 2.1) ** 2


def test_first_trial_has_defaults_and_precedes_start_points():
    space = {
        "x": ina.Float(0, 1),
        "n": ina.Int(1, 9, default=8),
        "f": ina.Choice({"a": abs, "b": None}, default="b"),
    }
    search = ina.Search(space, start_from=[{"n": 2}])
    assert search.ask().params == {"x": 0.5, "n": 8, "f": None}
    assert search.ask().params["n"] == 2


def test_invalid_start_point_is_rejected():
    with pytest.raises(ina.SpaceError, match=r"'typo' is not one of.*-5 is outside"):
        ina.Search({"x": ina.Float(0, 1)}, start_from=[{"x": -5, "typo": 1}])


def test_start_points_are_deduplicated_completed_and_proposed_first(run_trials):
    start_point = {"x": 0.1, "y": 2}
    search = ina.Search(SPACE, start_from=[start_point, start_point, {"x": 4}])
    first, second, _ = run_trials(search, compute_loss, 3)
    assert (repr(first.params), first.horizon) == ("{'x': 0.1, 'y': 2.0}", "initial")
    assert second.params["x"] == 4


def test_start_point_with_conditional_parameter_sets_its_parent():
    space = {"kind": ina.Choice(list("abcd")), "depth": ina.Int(1, 9, when={"kind": "c"})}
    assert ina.Search(space, start_from=[{"depth": 3}]).ask().params == {"kind": "c", "depth": 3}
