"""Validation of the arguments of `Engine`."""

import pytest

import ina_async as ina


async def objective(params):
    return params["x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials=0"),
        ({"trials": 2.5}, "trials=2.5"),
        ({"workers": 0}, "workers=0.*-1"),
        ({"seconds": -1}, "seconds=-1"),
        ({"target": "low"}, "target='low'"),
        ({"seed": -1}, "seed=-1"),
        ({"direction": "min"}, "'minimize' or 'maximize'"),
        ({"strategy": "tpe"}, "adaptive, classic, grid, guided, random"),
        ({"strategy": ina.Classic}, "instance"),
        ({"backend": "gpu"}, "process, thread"),
        ({"observers": ["unknown"]}, "csv.*progress"),
        ({"observers": ina.Progress()}, "list"),
        ({"observers": [ina.Progress]}, "instance"),
        ({"backend": "thread", "trial_timeout": 1}, "cannot interrupt a running trial"),
        ({"start_from": {"x": 1}}, "list of dicts"),
        ({"store": "sqlite:///run.db"}, "not a URL"),
        ({"retries": -1}, "retries=-1"),
        ({"retry_on": ("429",)}, "retry_on="),
        ({"budget": 10}, "budget=10"),
        ({"budget": {"cost": 0}}, "budget="),
        ({"keep": -1}, "keep=-1"),
        ({"folder": __file__}, "folder="),
        ({"setup": 3}, "setup=3"),
        ({"gpus": 2}, "gpus=2"),
        ({"gpus": [0], "backend": "thread"}, "gpus=.*process backend"),
        ({"gpus": [0], "backend": "dask"}, "gpus=.*process backend"),
    ],
)
def test_constructor_rejects_invalid_argument(options, message):
    with pytest.raises(ina.ConfigError, match=message):
        ina.Engine(objective, {"x": ina.Float(0, 1)}, **options)
