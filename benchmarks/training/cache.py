"""Keeps the results of training on disk, so that an interrupted command continues."""

import functools
import json

from ..common import CACHE_DIRECTORY


def cache_on_disk(function):
    """Cache a function whose first argument names a model, and whose values are all JSON.

    Unlike `joblib.Memory`, it keeps hours of results when the function's source is edited.
    """

    def get_path(model_name):
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        return CACHE_DIRECTORY / f"{function.__name__}-{model_name}.jsonl"

    @functools.cache
    def load_results(model_name):
        get_path(model_name).touch()
        return dict(map(json.loads, get_path(model_name).read_text().splitlines()))

    @functools.wraps(function)
    def call_cached(model_name, *arguments):
        results, key = load_results(model_name), json.dumps(arguments, sort_keys=True)
        if key not in results:
            results[key] = function(model_name, *arguments)
            with get_path(model_name).open("a") as file:
                file.write(json.dumps([key, results[key]]) + "\n")
        return results[key]

    return call_cached
