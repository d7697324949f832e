import numpy as np
import pytest

import ina_async as ina


@pytest.mark.parametrize(
    ("parameter", "expected_values"),
    [
        (ina.Int(1, 10, log=True), list(range(1, 11))),
        (ina.Int(1, 10, step=3), [1, 4, 7, 10]),
        (ina.Int(1, 9, step=3), [1, 4, 7]),
        (ina.Int(5, 5), [5]),
        (ina.Float(0, 1, step=1 / 3), [0.0, 1 / 3, 2 / 3, 1.0]),
        (ina.Float(0, 0.3, step=np.float32(0.1)), [0.0, 0.1, 0.2, 0.3]),
        (ina.Float(0, 1, step=0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]),
        (ina.Float(0.1, 0.7, step=0.3, log=True), [0.1, 0.4, 0.7]),
    ],
)
def test_discrete_parameter_yields_exactly_its_grid(parameter, expected_values, collect_params):
    values = sorted(params["x"] for params in collect_params({"x": parameter}, 50))
    assert repr(values) == repr(expected_values)


@pytest.mark.parametrize("sign", [1, -1])
def test_values_stay_in_range_when_optimum_is_on_a_bound(sign, collect_params):
    space = {"x": ina.Float(0.0001, 0.2, log=True)}
    all_params = collect_params(space, 120, lambda params: sign * params["x"])
    values = [params["x"] for params in all_params]
    assert len(set(values)) == 120
    assert all(type(value) is float and 0.0001 <= value <= 0.2 for value in values)


@pytest.mark.parametrize(
    ("create_parameter", "message"),
    [
        (lambda: ina.Float(0, 1, log=True), "requires low > 0"),
        (lambda: ina.Float(2, 1), "expected low <= high"),
        (lambda: ina.Float(0, float("inf")), "finite"),
        (lambda: ina.Float(0, 1, step=0), "step"),
        (lambda: ina.Int(0.5, 3), "expected an integer"),
        (lambda: ina.Int(2**62, 2**62 + 2), "offset"),
        (lambda: ina.Choice([]), "at least one choice"),
        (lambda: ina.Choice("abc"), "expected a list"),
        (lambda: ina.Choice([1, 1]), "duplicate"),
        (lambda: ina.Choice([object()]), "label"),
    ],
)
def test_invalid_parameter_is_rejected(create_parameter, message):
    with pytest.raises(ina.SpaceError, match=message):
        create_parameter()
