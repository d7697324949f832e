from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest

from ina_async.testing import check_backend


def test_check_backend_detects_false_can_interrupt(tmp_path, monkeypatch):
    class ThreadAbandoningBackend:
        can_interrupt = True

        @asynccontextmanager
        async def open(self, objective, workers):
            run_in_thread = partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
            yield lambda task: task.within_timeout(run_in_thread(task.run, objective))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("ina_async.testing.CHECK_TIMEOUT_SECONDS", 4)
    with pytest.raises(AssertionError, match="kept running"):
        anyio.run(check_backend, ThreadAbandoningBackend())
