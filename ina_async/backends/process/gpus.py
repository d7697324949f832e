"""Assigns GPUs to worker processes."""

import os
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ...errors import ConfigError, require_count

#: Each lists the devices that a process may use. AMD's runtime prefers the second to the first.
CUDA_VARIABLE, HIP_VARIABLE = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
#: AMD's runtime applies this list first, and the other two contain indices into it.
ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
#: Entries that mean "no device". The runtime also ignores the entries that follow one.
INVALID_DEVICE_IDS = ("", "-1", "none", "nodevfiles")


def validate_gpus(gpus: Any) -> list[str]:
    """Return the indices or UUIDs in `gpus` as strings."""
    if not isinstance(gpus, list | tuple | range) or not gpus:
        raise ConfigError(f"gpus={gpus!r}: expected a list of indices or UUIDs, such as [0, 1]")
    entries = [
        gpu if isinstance(gpu, str) else str(require_count("gpus", gpu, minimum=0)) for gpu in gpus
    ]
    build_gpu_environment(entries, worker_index=0, worker_count=1)  # Checks that all are visible.
    return entries


def build_gpu_environment(
    gpus: Sequence[str], worker_index: int, worker_count: int
) -> dict[str, str]:
    """Return the environment variables that select one worker's GPUs.

    The assignment is round-robin. With fewer GPUs than workers, workers share a GPU. With more,
    a worker gets several.
    """
    if not gpus:
        return {}
    assigned_gpus = ",".join(gpus[worker_index % len(gpus) :: worker_count]).split(",")
    environment = {
        variable: ",".join(_resolve_device_id(gpu.strip(), variable) for gpu in assigned_gpus)
        for variable in (CUDA_VARIABLE, HIP_VARIABLE, ROCR_VARIABLE)
        if variable in os.environ
    }
    environment.pop(ROCR_VARIABLE, None)  # It is only checked: changing it would shift the indices.
    return {CUDA_VARIABLE: environment.get(HIP_VARIABLE, ",".join(assigned_gpus))} | environment


def _resolve_device_id(gpu: str, variable: str) -> str:
    """Return the ID of `gpu`, which is a UUID or an index into the devices in `variable`."""
    entries = (entry.strip() for entry in os.environ[variable].split(","))
    device_ids = list(takewhile(lambda entry: entry.lower() not in INVALID_DEVICE_IDS, entries))
    if gpu.isdecimal():
        if int(gpu) < len(device_ids):
            return device_ids[int(gpu)]
    elif any(_can_be_same_device(gpu, device_id) for device_id in device_ids):
        return gpu
    remedy = (
        f"use indices from 0 to {len(device_ids) - 1}, which count the visible GPUs as in 'cuda:0'"
        if device_ids
        else f"remove gpus, or unset {variable} if this process may use every GPU"
    )
    raise ConfigError(
        f"gpus contains {gpu}, but {variable}={os.environ[variable]!r} limits this process to "
        f"{len(device_ids)} GPU(s); {remedy}"
    )


def _can_be_same_device(uuid: str, device_id: str) -> bool:
    """A UUID may be abbreviated. Only the driver can match it to a number or to a MIG instance."""
    is_comparable = uuid.partition("-")[0] == device_id.partition("-")[0]
    return not is_comparable or uuid.startswith(device_id) or device_id.startswith(uuid)
