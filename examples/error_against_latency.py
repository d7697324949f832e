"""Prints the Pareto front of LightGBM's error and prediction latency on the Ames house prices.

Requires `pip install "ina_async[housing]"`. The optional argument is the number of trials.
"""

import sys
import time

import lightgbm
import numpy as np

import ina_async as ina
from ina_async.examples.housing.dataset import AMES, load_dataset

SPACE = {
    "n_estimators": ina.Int(5, 500, log=True),
    "num_leaves": ina.Int(2, 64, log=True),
    "learning_rate": ina.Float(0.02, 0.7, log=True),
    "feature_fraction": ina.Float(0.1, 1),
    "num_threads": 1,
    "verbose": -1,
}


def load_houses():
    houses = load_dataset(AMES, target=None)
    encoded_features = houses.features.apply(
        lambda column: column.cat.codes if column.dtype == "category" else column
    )
    return encoded_features.to_numpy(float), houses.target.to_numpy()


def objective(params):
    features, prices = ina.current_trial().resource
    is_held_out = np.arange(len(prices)) % 4 == 0
    model = lightgbm.train(params, lightgbm.Dataset(features[~is_held_out], prices[~is_held_out]))
    start_time = time.process_time()
    predictions = model.predict(features, num_threads=1)
    microseconds_per_row = 1e6 * (time.process_time() - start_time) / len(prices)
    error = np.mean(abs(predictions - prices)[is_held_out])
    return {"error": error, "latency": microseconds_per_row}


if __name__ == "__main__":
    result = ina.Engine(
        objective,
        SPACE,
        direction={"error": "minimize", "latency": "minimize"},
        trials=int(sys.argv[1]) if sys.argv[1:] else 60,
        setup=load_houses,
        observers=["progress"],
    ).run_sync()
    print("error ($)  latency (us)  trees  leaves")
    for trial in result.front:
        print(
            "{error:9.0f} {latency:13.3f} {n_estimators:6} {num_leaves:7}".format_map(
                trial.scores | trial.params
            )
        )
