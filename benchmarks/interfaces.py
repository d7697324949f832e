"""Measure the wall time of each interface on a no-op objective, for a short and a long run."""

import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.dummy import DummyRegressor

import ina_async as ina
from ina_async.sklearn import INASearchCV

from .common import (
    evaluate_no_op,
    evaluate_no_op_async,
    make_unit_cube,
    measure_seconds,
    print_header,
    print_row,
    run_no_op_trials,
)

SPACE = make_unit_cube(8)
TRIAL_COUNTS = (20, 2000)
WORKER_COUNT = 2


def run_cli(*arguments):
    command = [sys.executable, "-m", "ina_async", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def run_engine(objective, trial_count, **options):
    ina.Engine(objective, SPACE, trials=trial_count, workers=WORKER_COUNT, **options).run_sync()


async def evaluate_named_scores(params):
    return {"score": evaluate_no_op(params), "a": evaluate_no_op(params), "b": 1 - params["x0"]}


def run_search_cv(trial_count):
    estimator, x = DummyRegressor(strategy="constant"), np.arange(20.0)
    search = INASearchCV(estimator, {"constant": ina.Float(0, 20)}, n_iter=trial_count, cv=2)
    search.fit(x[:, None], x)


def build_workloads(directory):
    """Map each row label to a function of the trial count. Later ones read earlier ones' stores."""
    space_path = directory / "space.toml"
    space_path.write_text("".join(f"{x} = {{type = 'float', low = 0, high = 1}}\n" for x in SPACE))
    backends = ["thread", "process", *(["dask"] if find_spec("ina_async_dask") else [])]
    run_with_named_scores = partial(run_engine, evaluate_named_scores)

    def get_search_store(trial_count):
        return directory / f"search-{trial_count}.db"

    def get_cli_store(trial_count):
        return directory / f"cli-{trial_count}.db"

    def run_stored_search(trial_count):
        run_no_op_trials(ina.Search(SPACE, store=get_search_store(trial_count)), trial_count)

    def run_cli_search(trial_count):
        limits = ["--trials", trial_count, "--workers", WORKER_COUNT]
        program = ["printf", "%s\n", *(f"{{{name}}}" for name in SPACE)]
        run_cli("run", space_path, *limits, "--store", get_cli_store(trial_count), "--", *program)

    return {
        "`Search`": lambda count: run_no_op_trials(ina.Search(SPACE), count),
        "`Search`, stored": run_stored_search,
        "`ina ask`, once": lambda count: run_cli("ask", get_search_store(count)),
        "`Engine`, async": partial(run_engine, evaluate_no_op_async, backend="async"),
        **{
            f"`Engine`, {backend}": partial(run_engine, evaluate_no_op, backend=backend)
            for backend in backends
        },
        "`Engine`, async, two objectives": partial(
            run_with_named_scores, direction=dict.fromkeys("ab", "minimize")
        ),
        "`Engine`, async, outcome constraint": partial(
            run_with_named_scores, require={"b": ina.AtMost(0.5)}
        ),
        "`Engine`, async, noisy": partial(run_with_named_scores, noisy=True),
        "`INASearchCV`, 2 folds": run_search_cv,
        "`ina run`": run_cli_search,
        "`ina show`": lambda count: run_cli("show", get_cli_store(count)),
        "`ina report`": lambda count: run_cli("report", get_cli_store(count)),
        "`result.importances()`": lambda count: ina.load(get_cli_store(count)).importances(),
    }


def main():
    print_header("Interface", *(f"{count:,} trials" for count in TRIAL_COUNTS))
    with tempfile.TemporaryDirectory() as directory:
        for label, workload in build_workloads(Path(directory)).items():
            print_row(label, *(f"{measure_seconds(workload, count):.2f}" for count in TRIAL_COUNTS))
