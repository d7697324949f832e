"""The `gpus` argument of `Engine`. These tests need no GPU."""

import pytest

import ina_async as ina
from ina_async.backends.process.gpus import build_gpu_environment


@pytest.fixture
def set_visible_devices(monkeypatch):
    def set_variables(devices_by_runtime):
        for runtime in ("CUDA", "HIP", "ROCR"):
            monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
        for runtime, devices in devices_by_runtime.items():
            monkeypatch.setenv(f"{runtime}_VISIBLE_DEVICES", devices)

    return set_variables


@pytest.mark.parametrize(
    ("workers", "parent_devices", "expected_devices"),
    [
        (3, "0,1", {"0": "0", "1": "1", "2": "0"}),
        (1, "0,1,2", {"0": "0,1"}),
        (2, "4,6", {"0": "4", "1": "6"}),
    ],
)
def test_visible_devices_are_set_before_user_modules_are_imported(
    programs, workers, parent_devices, expected_devices
):
    programs.write(
        "import os\nos.environ['AT_IMPORT'] = os.environ['CUDA_VISIBLE_DEVICES']", "user_module.py"
    )
    source = f"""
        import os, ina_async as ina
        os.environ["CUDA_VISIBLE_DEVICES"] = {parent_devices!r}
        import user_module

        def objective(params):
            worker = str(ina.current_trial().worker)
            return {{"score": +bool(user_module), worker: os.environ["AT_IMPORT"]}}

        space = {{"x": ina.Int(1, {workers})}}
        result = ina.Engine(objective, space, workers={workers}, gpus=[0, 1]).run_sync()
        print(dict(sorted(item for trial in result.trials for item in trial.metrics.items())))
    """
    assert programs.run(programs.write(source)).stdout == f"{expected_devices}\n"


@pytest.mark.parametrize(
    ("parent_devices", "gpus", "expected_devices"),
    [
        ({}, [1, "GPU-ab"], {"CUDA": "1,GPU-ab"}),
        ({"CUDA": "1,2,3"}, [1, 2], {"CUDA": "2,3"}),
        ({"CUDA": "1, 0"}, ["0"], {"CUDA": "1"}),
        ({"CUDA": "4,5,6"}, ["0,2"], {"CUDA": "4,6"}),
        ({"CUDA": "MIG-a,MIG-b"}, [1, "MIG-a"], {"CUDA": "MIG-b,MIG-a"}),
        ({"HIP": "4,6"}, [1], {"CUDA": "6", "HIP": "6"}),
        ({"ROCR": "4,6"}, [1], {"CUDA": "1"}),
    ],
)
def test_numbers_are_indices_into_visible_devices(
    set_visible_devices, parent_devices, gpus, expected_devices
):
    set_visible_devices(parent_devices)
    assert build_gpu_environment(ina.ProcessBackend(gpus=gpus).gpus, 0, 1) == {
        f"{runtime}_VISIBLE_DEVICES": devices for runtime, devices in expected_devices.items()
    }


@pytest.mark.parametrize(
    ("runtime", "devices", "gpus"),
    [
        ("CUDA", "4", [0, 1]),
        ("CUDA", "4,6", [4, 6]),
        ("CUDA", "MIG-a", [0, 1]),
        ("CUDA", "", [0]),
        ("CUDA", "0,-1,2", [1]),
        ("CUDA", "NoDevFiles", [0]),
        ("CUDA", "GPU-a", ["GPU-b"]),
        ("HIP", "4", [1]),
        ("ROCR", "4", [1]),
    ],
)
def test_gpu_that_is_not_visible_is_rejected(set_visible_devices, runtime, devices, gpus):
    set_visible_devices({runtime: devices})
    with pytest.raises(ina.ConfigError, match=f"{runtime}_VISIBLE_DEVICES='{devices}'"):
        ina.Engine(len, {"x": ina.Float(0, 1)}, gpus=gpus)
