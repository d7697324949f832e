import os
import shutil

import numpy as np
import pytest

import ina_async as ina
from ina_async.backends.process.pool_directory import PoolDirectory


@pytest.mark.parametrize("pattern", ["*", pytest.param("*/*", marks=pytest.mark.slow)])
def test_run_continues_after_its_temporary_files_are_deleted(tmp_path, monkeypatch, pattern):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    data = np.arange(1000)

    def objective(params):
        for path in list(temporary_directory.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if ina.current_trial().number == 1:
            os._exit(1)  # The next process must load the objective again.
        return {"score": data.sum(), "text": "x" * 10**5}

    trials = ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=4).run_sync().trials
    assert [trial.score for trial in trials] == [data.sum(), None, data.sum(), data.sum()]
    assert list(temporary_directory.iterdir()) == []


def test_recreated_directory_is_private_and_a_replaced_one_is_rejected(tmp_path):
    directory = PoolDirectory(tmp_path / "pool")
    directory.path.rmdir()
    directory.ensure_exists()
    assert directory.path.stat().st_mode & 0o777 == 0o700
    directory.path.rmdir()
    directory.path.symlink_to(tmp_path)
    with pytest.raises(ina.BackendError, match="was replaced"):
        directory.restore_files()
