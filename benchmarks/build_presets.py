"""Rebuild presets by training every task at each of their points, and optionally at new ones."""

import argparse
import json
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from sklearn.linear_model import LinearRegression

import ina_async as ina
from ina_async.strategies.gp.regression import SourceModel, fit_source

from .common import JOB_COUNT
from .training.models import MODELS
from .training.recording import list_stages, list_tasks, record_fit

PRESET_DIRECTORY = Path(ina.__file__).with_name("presets")
#: A new preset starts with 2 ** SOBOL_EXPONENT Sobol points.
SOBOL_EXPONENT = 5
#: The model is refitted after this many new points.
ROUND_SIZE = 12
#: A loss is stored as log(regret + REGRET_OFFSET), where regret is relative to the task's best.
REGRET_OFFSET = 0.05
#: A best loss near 0 would make every regret huge, so it counts as this fraction of the median.
MIN_BEST_FRACTION = 0.3
CANDIDATE_COUNT = 20_000
#: Candidates are sampled this far beyond each bound and then clipped, as optima often lie on one.
BOUNDARY_MARGIN = 0.05
#: A task has the weight exp(-log regret / GOOD_LOG_REGRET) at a candidate.
GOOD_LOG_REGRET = 0.5
#: A candidate's value is divided by its predicted CPU seconds to this power.
COST_EXPONENT = 0.5
SIGNIFICANT_DIGITS = 3


def decode_point(space, point):
    return {
        name: float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
        for name, value in space.decode(point).items()
    }


def record_source(model_name, design):
    """Train every task at each params of `design`, and return the results as a `Source`."""
    columns = []
    for task in list_tasks(model_name):
        stages = [stage for p in design for stage in record_fit(model_name, *task, p)[1]]
        columns += list(np.transpose(stages))
    losses = np.transpose(columns)
    best_losses = losses.min(axis=0)
    units = np.maximum(best_losses, MIN_BEST_FRACTION * np.median(losses, axis=0))
    log_regrets = np.log((losses - best_losses) / units / REGRET_OFFSET + 1)
    rows = [stage for params in design for stage in list_stages(model_name, params)]
    model = MODELS[model_name]
    return fit_source(ina.Space(model.space), rows, log_regrets, model.default_params)


def predict_seconds(model_name, space, design, points):
    """Return the time to train all tasks at each of `points`, by a log-linear fit to `design`."""
    tasks = list_tasks(model_name)
    seconds = [sum(record_fit(model_name, *task, params)[0] for task in tasks) for params in design]
    regression = LinearRegression().fit(list(map(space.encode, design)), np.log(seconds))
    return np.exp(regression.predict(points))


def nominate_points(model_name, source, design, count):
    """Return params that are good for many tasks, fast to train, and far from all other points."""
    space, model = source.space, SourceModel(source)
    shape, rng = (CANDIDATE_COUNT, space.dimensions), np.random.default_rng(len(design))
    candidates = space.snap_points(rng.uniform(-BOUNDARY_MARGIN, 1 + BOUNDARY_MARGIN, shape))
    weights = np.exp(-model.predict_losses(candidates).clip(0) / GOOD_LOG_REGRET)
    values = (weights / weights.sum(axis=0)).sum(axis=1)
    values /= predict_seconds(model_name, space, design, candidates) ** COST_EXPONENT
    inputs, rows, nominees = model.transform_points(candidates), list(source.rows), []
    for _ in range(count):
        row_inputs = model.transform_points(np.array(list(map(space.encode, rows))))
        distances = cdist(inputs, row_inputs).min(axis=1)
        nominees.append(decode_point(space, candidates[np.argmax(values * distances**2)]))
        rows += list_stages(model_name, nominees[-1])
    return nominees


def read_design(model_name, path):
    """Return the params that the preset at `path` was trained with, or else Sobol points."""
    model = MODELS[model_name]
    if not path.exists():
        space = ina.Space(model.space)
        points = qmc.Sobol(space.dimensions, seed=0).random_base2(SOBOL_EXPONENT)
        return [decode_point(space, point) for point in points]
    # The stages of one fit differ only in their tree counts, which ascend.
    rows = json.loads(path.read_text())["rows"]
    return list({repr(row | {model.tree_count_name: None}): row for row in rows}.values())


def build_preset(model_name, added_count):
    path = PRESET_DIRECTORY / f"{model_name}.json"
    design = read_design(model_name, path)
    final_size = len(design) + added_count
    while True:
        source = record_source(model_name, design)
        path.write_text(json.dumps(source.to_dict(), separators=(",", ":")) + "\n")
        print(f"{path.name}: {len(design)} fits of {len(source.losses)} tasks", flush=True)
        if not (count := min(ROUND_SIZE, final_size - len(design))):
            return
        design += nominate_points(model_name, source, design, count)


def main(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks build_presets", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=ina.list_presets(), default=ina.list_presets()
    )
    parser.add_argument("--add", type=int, default=0, metavar="N", help="add N points to each")
    options = parser.parse_args(arguments)
    Parallel(JOB_COUNT)(delayed(build_preset)(name, options.add) for name in options.models)
