"""Problems from YAHPO Gym (Pfisterer et al., arXiv 2109.03670): surrogates of real tuning runs."""

import functools
import json
import os
from pathlib import Path

import numpy as np

import ina_async as ina

from .problem import Problem

#: Space-separated OpenML task IDs, by split and family.
TASK_IDS = {
    "tune": {
        "lcbench": "7593 34539 126026 126029 167149 167152 167168 167184 167190 167200 168330 "
        "168331 168868 168908 189862 189865 189873 189906 189909",
        "xgboost": "40923 40499 54 1590 42 181 29 40701 38 15 1049 40979 23517 377 40685 40668 "
        "554 1111 1486",
    },
    "report": {
        "lcbench": "126025 167104 167161 167185 167201 168335 189354 189866 189908",
        "xgboost": "40975 182 41138 307 40927 1489 41162 40496 40978",
    },
}
EPOCH_COUNT = 52
#: The order of LCBENCH_SPACE and XGBOOST_NUMERIC_SPACE is the order of the ONNX models' inputs.
LCBENCH_SPACE = {
    "batch_size": ina.Int(16, 512, log=True),
    "learning_rate": ina.Float(1e-4, 0.1, log=True),
    "momentum": ina.Float(0.1, 0.99),
    "weight_decay": ina.Float(1e-5, 0.1),
    "num_layers": ina.Int(1, 5),
    "max_units": ina.Int(64, 1024, log=True),
    "max_dropout": ina.Float(0, 1),
}
TREE_BOOSTERS = {"booster": ["gbtree", "dart"]}
DART_BOOSTER = {"booster": "dart"}
XGBOOST_CATEGORICAL_SPACE = {
    "booster": ina.Choice(["gblinear", "gbtree", "dart"]),
    "num.impute.selected.cpo": ina.Choice(["impute.mean", "impute.median", "impute.hist"]),
}
XGBOOST_NUMERIC_SPACE = {
    "nrounds": ina.Int(7, 2981, log=True),
    "eta": ina.Float(np.exp(-7), 1, log=True, when=TREE_BOOSTERS),
    "gamma": ina.Float(np.exp(-10), np.exp(2), log=True, when=TREE_BOOSTERS),
    "lambda": ina.Float(np.exp(-7), np.exp(7), log=True),
    "alpha": ina.Float(np.exp(-7), np.exp(7), log=True),
    "subsample": ina.Float(0.1, 1),
    "max_depth": ina.Int(1, 15, when=TREE_BOOSTERS),
    "min_child_weight": ina.Float(np.exp(1), np.exp(5), log=True, when=TREE_BOOSTERS),
    "colsample_bytree": ina.Float(0.01, 1, when=TREE_BOOSTERS),
    "colsample_bylevel": ina.Float(0.01, 1, when=TREE_BOOSTERS),
    "rate_drop": ina.Float(0, 1, when=DART_BOOSTER),
    "skip_drop": ina.Float(0, 1, when=DART_BOOSTER),
}
#: The fraction of the rows, and the number of folds, at full fidelity.
XGBOOST_FULL_FIDELITY = [1, 10]


def list_problem_names(split, family):
    return [f"{family}-{task_id}" for task_id in TASK_IDS[split][family].split()]


@functools.cache
def load_surrogate(scenario_name):
    """Return a function from categorical labels and rows of numeric inputs to rows of outputs."""
    import onnxruntime

    if "INA_BENCHMARK_YAHPO" not in os.environ:
        raise SystemExit(
            "INA_BENCHMARK_YAHPO is not set: expected the path of a clone of yahpo_data; "
            "see docs/benchmarks.md"
        )
    directory = Path(os.environ["INA_BENCHMARK_YAHPO"], scenario_name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(directory / "model.onnx", options)
    encoding = json.loads((directory / "encoding.json").read_text())

    def predict(labels, numeric_rows):
        codes = [[encoding[name][label] for name, label in labels.items()]] * len(numeric_rows)
        inputs = {"x_cat": np.array(codes, np.int32), "x_cont": np.array(numeric_rows, np.float32)}
        return session.run(None, inputs)[0].astype(float)

    return predict


def predict_lcbench_epochs(task_id, params, epochs):
    """Return the validation errors of a funnel-shaped neural network, and the seconds so far."""
    numeric_rows = [[epoch, *(params[name] for name in LCBENCH_SPACE)] for epoch in epochs]
    outputs = load_surrogate("lcbench")({"OpenML_task_id": str(task_id)}, numeric_rows)
    seconds, accuracy_percent = outputs[:, 0], outputs[:, 1]
    return 1 - accuracy_percent / 100, seconds


def iter_lcbench_epochs(task_id, params):
    """Yield the error of each epoch, at a cost of 1."""
    errors, _ = predict_lcbench_epochs(task_id, params, range(1, EPOCH_COUNT + 1))
    return ((error, 1) for error in errors)


def build_lcbench_problem(seed, task_id):
    def evaluate_last_epoch(params):
        (error,), (seconds,) = predict_lcbench_epochs(task_id, params, [EPOCH_COUNT])
        return error, seconds

    return Problem(LCBENCH_SPACE, evaluate_last_epoch)


def build_xgboost_problem(seed, task_id):
    """Build a problem whose score is the cross-validated error of XGBoost, with three boosters."""

    def evaluate_xgboost(params):
        labels = {"task_id": str(task_id)}
        labels |= {name: params[name] for name in XGBOOST_CATEGORICAL_SPACE}
        numeric_row = [params.get(name, 0) for name in XGBOOST_NUMERIC_SPACE]
        (outputs,) = load_surrogate("rbv2_xgboost")(labels, [numeric_row + XGBOOST_FULL_FIDELITY])
        accuracy, seconds = outputs[0], outputs[6]
        return 1 - accuracy, seconds

    return Problem(XGBOOST_CATEGORICAL_SPACE | XGBOOST_NUMERIC_SPACE, evaluate_xgboost)
