import os
from pathlib import Path

import numpy as np
import pytest

import ina_async as ina

SPACE = {"x": ina.Float(0, 1)}


def test_cores_are_divided_among_workers():
    def objective(params):
        import joblib

        return {"score": joblib.cpu_count(), "omp": os.environ["OMP_NUM_THREADS"]}

    best = ina.Engine(objective, SPACE, trials=1, workers=os.cpu_count()).run_sync().best
    assert (best.score, best.metrics["omp"]) == (1, "1")


def test_explicit_thread_count_overrides_parent_limit(monkeypatch):
    def objective(params):
        return int(os.environ["OMP_NUM_THREADS"])

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    backend = ina.ProcessBackend(threads=2)
    assert ina.Engine(objective, SPACE, trials=1, backend=backend).run_sync().best.score == 2


@pytest.mark.slow
def test_repeated_runs_leak_no_threads_descriptors_processes_or_files(programs):
    # A separate process, so that the resources of other tests do not affect the counts.
    script = """
        import gc, multiprocessing, os, threading, psutil, ina_async as ina

        def objective(params):
            ina.log(cost=1)
            return os._exit(1) if ina.current_trial().number == 1 else 0

        for index in range(5):
            options = {"trials": 4, "workers": 2, "store": f"{index}.db", "observers": [repr]}
            ina.Engine(objective, {"x": ina.Int(0, 9)}, strategy="adaptive", **options).run_sync()
            multiprocessing.active_children()  # Releases the handles of exited processes.
            gc.collect()
            process = psutil.Process()
            print(threading.active_count(), process.num_fds(), len(process.children()))
    """
    counts = np.loadtxt(programs.run(programs.write(script)).stdout.splitlines())
    # A thread or a pipe may close slightly late, but a leak grows with every run.
    assert (counts[-2:].min(axis=0) <= counts[:2].max(axis=0)).all(), counts
    assert list(programs.temporary_directory.iterdir()) == []
    assert sorted(path.name for path in Path().glob("*.db*")) == [f"{n}.db" for n in range(5)]


@pytest.mark.slow
def test_workers_agree_on_string_hashes(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    engine = ina.Engine(lambda params: hash("text"), {"x": ina.Float(0, 1)}, trials=1)
    assert engine.run_sync().best.score == engine.run_sync().best.score
