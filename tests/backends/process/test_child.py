import os
import random

import numpy as np

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def test_each_trial_has_its_own_seed_regardless_of_worker():
    def objective(params):
        return {"score": np.random.rand(), "stdlib_sample": random.random()}

    def collect_samples(**options):
        trials = ina.Engine(objective, SPACE, trials=4, **options).run_sync().trials
        return [(trial.score, trial.metrics["stdlib_sample"]) for trial in trials]

    samples = collect_samples(seed=0)
    assert samples == collect_samples(seed=0, workers=2) != collect_samples(seed=1)
    assert len(set(samples)) == 4


def test_each_trial_starts_in_parent_working_directory_and_may_fork():
    def objective(params):
        os.makedirs("output", exist_ok=True)
        os.chdir("output")
        if not (child_pid := os.fork()):
            raise SystemExit(3)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        return {"score": exit_code, "cwd": os.getcwd()}

    trials = ina.Engine(objective, SPACE, trials=3).run_sync().trials
    expected = [(3, os.path.abspath("output"))] * 3
    assert [(trial.score, trial.metrics["cwd"]) for trial in trials] == expected


def test_large_outcome_is_not_truncated():
    result = ina.Engine(lambda _: {"score": 0, "text": "x" * 10**6}, SPACE, trials=1).run_sync()
    assert result.best.metrics["text"] == "x" * 10**6
