import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ina_async as ina

CONDITIONAL_SPACE = {
    "depth": ina.Int(1, 3, when={"model": ["tree", "forest"]}),
    "model": ina.Choice(["line", "tree", "forest"]),
    "prune": ina.Choice([False, True], when={"depth": 3}),
    "note": ina.Choice(["fixed"], when={"model": "line"}),
    "verbose": -1,
}
MIXED_SPACE = ina.Space(
    CONDITIONAL_SPACE
    | {
        "n": ina.Int(2, 256, log=True),
        "x": ina.Float(-1, 1, step=0.25),
        "y": ina.Float(1e-9, 1, log=True),
        "t": ina.Choice([(1, (2, 3)), 1, True]),
    }
)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({}, "expected a non-empty dict"),
        ({"x": [1, 2]}, "'x'.*Choice"),
        ({"x": range(3)}, "'x'.*Choice"),
        ({"x": (0, 1)}, "'x'.*Float"),
        ({"x": ina.Int(0, 1, when={"typo": 1})}, "'typo'"),
        ({"a": ina.Int(0, 1), "x": ina.Int(0, 1, when={"a": 7})}, "never"),
        (
            {"a": ina.Int(0, 1, when={"b": 1}), "b": ina.Int(0, 1, when={"a": 1})},
            "cycle, a -> b -> a",
        ),
    ],
)
def test_invalid_space_is_rejected(definition, message):
    with pytest.raises(ina.SpaceError, match=message):
        ina.Search(definition)


def test_inactive_parameters_are_omitted(collect_params):
    all_params = collect_params(CONDITIONAL_SPACE, 50, lambda params: len(str(params)))
    assert len(all_params) == len(set(map(str, all_params))) == 9
    for params in all_params:
        assert ("depth" in params) == (params["model"] != "line") == ("note" not in params)
        assert ("prune" in params) == (params.get("depth") == 3)
        assert params["verbose"] == -1


def test_labelled_choice_passes_the_object_and_records_the_label():
    scaler = object()
    search = ina.Search({"scaler": ina.Choice({"standard": scaler})})
    trial = search.ask()
    assert trial.params["scaler"] is scaler
    assert trial.to_dict()["params"] == {"scaler": "standard"}


@given(st.tuples(*[st.floats(-0.5, 1.5)] * MIXED_SPACE.dimensions))
def test_snap_points_matches_decode_then_encode(coordinates):
    point = np.array(coordinates) + 1e-7  # Avoids the boundaries between grid cells.
    expected = MIXED_SPACE.encode(MIXED_SPACE.decode(point))
    np.testing.assert_allclose(MIXED_SPACE.snap_points(point[None])[0], expected, atol=1e-9)


def test_space_round_trips_through_json():
    assert ina.Space.from_dict(json.loads(json.dumps(MIXED_SPACE.to_dict()))) == MIXED_SPACE
