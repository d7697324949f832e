"""Trial directories across kills, restarts, and copies of a store."""

import os
import shutil
from pathlib import Path

import pytest

import ina_async as ina

KILL_IN_EPOCH_7_SCRIPT = """
    import os, signal, ina_async as ina

    def objective(params):
        checkpoint = ina.current_trial().folder / "epoch"
        first_epoch = int(checkpoint.read_text()) if checkpoint.exists() else 0
        for epoch in range(first_epoch, 10):
            if epoch == 7 and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getppid(), signal.SIGKILL)
                signal.pause()
            checkpoint.write_text(str(epoch + 1))
            ina.log(epochs=epoch + 1 - first_epoch)
        return {"score": params["x"], "first_epoch": first_epoch}

    ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=2, store="run.db").run_sync()
"""


@pytest.mark.slow
def test_killed_trial_resumes_with_its_directory_and_logged_metrics(programs):
    script = programs.write(KILL_IN_EPOCH_7_SCRIPT)
    programs.run(script, code=-9)
    programs.run(script)
    programs.run(script)  # This re-evaluates the best trial, which must change no trial directory.
    trials = ina.load("run.db").trials
    assert [(trial.metrics["first_epoch"], trial.total("epochs")) for trial in trials] == [
        (7, 10),
        (0, 10),
    ]
    assert sorted(Path("run-trials").resolve().iterdir()) == [trial.folder for trial in trials]
    assert not list(Path().glob("run.db?*"))


def test_restarted_run_gets_empty_directories(run_engine, save_model):
    def objective(params):
        assert not os.listdir(ina.current_trial().folder)
        return save_model(params)["score"]

    with pytest.raises(ina.AllTrialsFailed):
        run_engine(lambda params: save_model(params) and None, store="run.db")
    assert run_engine(objective, store="run.db").failures == []


def test_copied_store_neither_shares_nor_deletes_original_directories(run_engine, save_model):
    def objective(params):
        assert not os.listdir(ina.current_trial().folder)
        return save_model(params)

    original = run_engine(objective, 3, store="run.db")
    for name in ("copy.db", "backup.db"):
        shutil.copy("run.db", name)
    assert run_engine(objective, 9, store="copy.db", keep=1, seed=1).failures == []
    assert all(trial.folder.exists() for trial in original.trials)
    assert run_engine(objective, 6, store="run.db", folder="elsewhere").trials[0].folder.exists()
    assert run_engine(objective, 6, store="backup.db").failures == []
    # Unlike a copy, a renamed store still owns its directories.
    Path("run.db").rename("renamed.db")
    result = run_engine(objective, 6, store="renamed.db", keep=1)
    assert [trial for trial in result.trials if trial.folder.exists()] == [result.best]
