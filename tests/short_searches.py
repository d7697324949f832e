"""Runs a short real search for one part of the project, with only that part installed.

python tests/short_searches.py PART

`bootstrap.py lowest` and `bootstrap.py newest` run this in a separate environment for each part.
"""

import csv
import gzip
import io
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path

import ina_async as ina

SPACE = {
    "x": ina.Float(-1, 1),
    "third": ina.Float(0, 1, step=1 / 3),
    "kind": ina.Choice(["a", "b"]),
    "depth": ina.Int(1, 9, when={"kind": "a"}),
}


def objective(params):
    loss = params["x"] ** 2 + params["third"]
    ina.report(loss, step=1)
    return {"score": loss, "val/loss": loss}


def run_search(trials, **options):
    result = ina.Engine(objective, SPACE, trials=trials, workers=2, seed=0, **options).run_sync()
    assert [trial.status for trial in result.trials] == ["ok"] * trials, result.trials
    assert result.observer_failures == []
    return result


def run_python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_core():
    with redirect_stdout(io.StringIO()) as log:
        options = {"store": "run.db", "observers": ["csv", ina.Progress(log), "structlog"]}
        run_search(10, **options)
        best = run_search(30, **options).best
    assert "30/30" in log.getvalue()
    assert best.score < 0.1
    assert ina.load("run.db").best.score == best.score
    with open("trials.csv", newline="") as file:
        assert len(list(csv.DictReader(file))) == 30

    Path("space.toml").write_text('x = { type = "int", low = 1, high = 3 }')
    arguments = ["run", "space.toml", "--trials", "3", "--store", "cli.db", "--quiet"]
    run_python("-m", "ina_async", *arguments, "--", sys.executable, "-c", "print({x})")
    assert ina.load("cli.db").best.score == 1
    assert "score" in run_python("-m", "ina_async", "show", "cli.db")


def check_sklearn():
    from scipy.stats import loguniform
    from sklearn.datasets import load_iris
    from sklearn.svm import SVC

    from ina_async.sklearn import INASearchCV

    space = {"C": loguniform(1e-2, 1e2), "kernel": ["linear", "rbf"]}
    search = INASearchCV(SVC(), space, n_iter=8, random_state=0).fit(*load_iris(return_X_y=True))
    assert len(search.cv_results_["params"]) == 8
    assert search.best_score_ > 0.9


def check_report():
    best = run_search(25, store="run.db", backend="thread").best
    run_python("-m", "ina_async", "report", "run.db")
    (report_path,) = Path().glob("*.html")
    assert f"the best is trial {best.number}," in report_path.read_text(encoding="utf-8")


def check_housing():
    from ina_async.examples.housing.dataset import AMES

    # On the full table, a trial takes several seconds.
    lines = gzip.decompress(AMES.read_bytes()).splitlines(keepends=True)
    Path("houses.csv").write_bytes(b"".join(lines[:150]))
    options = ["--data", "houses.csv", "--trials", "2", "--workers", "1", "--out", "out"]
    run_python("-m", "ina_async.examples.housing", *options)
    (store,) = Path("out").glob("*.db")
    assert [trial.status for trial in ina.load(store).trials] == ["ok", "ok"]


def check_dask():
    run_search(6, backend="dask")


def check_mlflow():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path('mlflow.db').resolve()}"
    from mlflow import MlflowClient

    for trials in (2, 4):
        result = run_search(trials, store="run.db", backend="thread", observers=["mlflow"])
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("ina_async").experiment_id])
    losses = [run.data.metrics["val/loss"] for run in runs if "ina.trial" in run.data.tags]
    assert sorted(losses) == sorted(trial.score for trial in result.trials)


def count_results(trials):
    """Return a multiset, since scores may tie and a study is in order of completion."""
    return Counter((trial.score, frozenset(trial.params.items())) for trial in trials)


def check_optuna():
    from ina_async_optuna import trials_from_study
    from optuna import load_study

    for trials in (2, 6):
        result = run_search(trials, store="run.db", backend="thread", observers=["optuna"])
    study = load_study(study_name=f"ina-{result.run_id}", storage="sqlite:///optuna.db")
    assert count_results(trials_from_study(study)) == count_results(result.trials)
    assert result.run_id.encode() in query_dashboard("/api/studies")
    assert b"val/loss" in query_dashboard("/api/studies/1")


def query_dashboard(path):
    from wsgiref.util import setup_testing_defaults

    from optuna_dashboard import wsgi

    setup_testing_defaults(request := {"PATH_INFO": path})
    return b"".join(wsgi("sqlite:///optuna.db")(request, lambda *response: None))


PARTS = {
    "core": check_core,
    "sklearn": check_sklearn,
    "report": check_report,
    "housing": check_housing,
    "dask": check_dask,
    "mlflow": check_mlflow,
    "optuna": check_optuna,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        PARTS[sys.argv[1]]()
