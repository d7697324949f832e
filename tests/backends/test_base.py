from contextlib import asynccontextmanager

import anyio
import pytest

import ina_async as ina
from ina_async.testing import check_backend


@pytest.mark.anyio
@pytest.mark.parametrize("backend", ["process", "thread", "async"])
async def test_builtin_backend_conforms_to_protocol(backend):
    await check_backend(backend, plain_functions=backend != "async")


@pytest.mark.parametrize("create_outcome", [lambda: 1.0, lambda: ina.Outcome("ok", float("nan"))])
def test_invalid_outcome_from_backend_raises(create_outcome):
    class InvalidOutcomeBackend(ina.ThreadBackend):
        @asynccontextmanager
        async def open(self, objective, workers):
            yield lambda task: anyio.to_thread.run_sync(create_outcome)

    with pytest.raises(ina.InaError, match="Outcome"):
        ina.Engine(len, {"x": ina.Float(0, 1)}, backend=InvalidOutcomeBackend()).run_sync()
