"""Adapters that put every optimizer behind one interface.

A factory takes `(space, seed, trial_count, worker_count, time_budget)`, where `time_budget` is in
seconds or None. It returns `ask()`, which returns params and a `tell(score, seconds)` callback.
"""

import logging
import math
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np

import ina_async as ina

#: Optuna's GP runs a slow line search for an integer whose `high - low` is at least this.
MIN_WIDE_INTEGER_RANGE = 16


def is_active(parameter, params):
    return all(
        params.get(name) in (required if isinstance(required, list) else [required])
        for name, required in parameter.when.items()
    )


def filter_active_params(space, params):
    return {name: params[name] for name in space if is_active(space[name], params)}


def suggest_params(trial, space):
    """Sample the active parameters of `space` from an Optuna or Rustuna trial."""
    params = {}
    for name, parameter in space.items():
        if not is_active(parameter, params):
            continue
        if isinstance(parameter, ina.Choice):
            params[name] = trial.suggest_categorical(name, list(parameter.values))
        else:
            suggest = trial.suggest_int if isinstance(parameter, ina.Int) else trial.suggest_float
            params[name] = suggest(name, parameter.low, parameter.high, log=parameter.log)
    return params


def create_ina_optimizer(strategy, space, seed, trial_count, worker_count, time_budget):
    search = ina.Search(space, seed=seed, strategy=strategy, weigh_time=bool(time_budget))

    def ask():
        trial = search.ask()
        return trial.params, lambda score, seconds: search.tell(trial, score, seconds=seconds)

    return ask


def create_optuna_optimizer(sampler_name, space, seed, trial_count, worker_count, time_budget):
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    warnings.simplefilter("ignore")
    study = optuna.create_study(sampler=getattr(optuna.samplers, sampler_name)(seed=seed))

    def ask():
        trial = study.ask()
        return suggest_params(trial, space), lambda score, seconds: study.tell(trial, score)

    return ask


def relax_wide_integers(space):
    """Return a float for each wide integer. Optuna's GP searches floats in much less CPU time."""
    return {
        name: ina.Float(
            parameter.low - 0.49, parameter.high + 0.49, log=parameter.log, when=parameter.when
        )
        for name, parameter in space.items()
        if isinstance(parameter, ina.Int)
        and parameter.high - parameter.low >= MIN_WIDE_INTEGER_RANGE
    }


def create_optuna_gp_optimizer(space, *run_settings):
    relaxed_space = relax_wide_integers(space)
    ask_relaxed = create_optuna_optimizer("GPSampler", space | relaxed_space, *run_settings)

    def ask():
        params, tell = ask_relaxed()
        rounded_params = {name: round(params[name]) for name in relaxed_space if name in params}
        return params | rounded_params, tell

    return ask


def create_ngopt_optimizer(space, seed, trial_count, worker_count, time_budget):
    import nevergrad as ng

    def convert_parameter(parameter):
        if isinstance(parameter, ina.Choice):
            return ng.p.Choice(parameter.values)
        scalar_type = ng.p.Log if parameter.log else ng.p.Scalar
        scalar = scalar_type(lower=parameter.low, upper=parameter.high)
        return scalar.set_integer_casting() if isinstance(parameter, ina.Int) else scalar

    warnings.simplefilter("ignore")
    np.random.seed(seed)
    parametrization = ng.p.Dict(**{name: convert_parameter(space[name]) for name in space})
    parametrization.random_state = np.random.RandomState(seed)
    optimizer = ng.optimizers.NGOpt(parametrization, budget=trial_count, num_workers=worker_count)

    def ask():
        candidate = optimizer.ask()
        params = filter_active_params(space, candidate.value)
        return params, lambda score, seconds: optimizer.tell(candidate, score)

    return ask


def to_flaml_space(space):
    from flaml import tune

    def convert_parameter(parameter):
        if isinstance(parameter, ina.Choice):
            return tune.choice(list(parameter.values))
        low, high = parameter.low, parameter.high
        if isinstance(parameter, ina.Int):
            return (tune.lograndint if parameter.log else tune.randint)(low, high + 1)
        return (tune.loguniform if parameter.log else tune.uniform)(low, high)

    return {name: convert_parameter(parameter) for name, parameter in space.items()}


def create_blend_search_optimizer(space, seed, trial_count, worker_count, time_budget):
    import optuna
    from flaml import BlendSearch
    from flaml.tune.searcher import blendsearch

    # BlendSearch derives its remaining budget from time.time(), so patch in the simulated time.
    simulated_durations = []
    blendsearch.time = SimpleNamespace(time=lambda: sum(simulated_durations))
    optuna.logging.set_verbosity(logging.ERROR)
    logging.getLogger("flaml").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    budget = {"time_budget_s": time_budget} if time_budget else {"num_samples": trial_count}
    searcher = BlendSearch(
        metric="score", mode="min", space=to_flaml_space(space), seed=seed, **budget
    )
    trial_ids = map(str, range(10**9))

    def ask():
        config = None
        while config is None:  # `suggest` returns None when it samples a duplicate point.
            trial_id = next(trial_ids)
            config = searcher.suggest(trial_id)

        def tell(score, seconds):
            simulated_durations.append(seconds / worker_count)
            result = {"score": score, "time_total_s": seconds, "config": config}
            result |= {f"config/{name}": value for name, value in config.items()}
            searcher.on_trial_complete(trial_id, result, error=math.isnan(score))

        return filter_active_params(space, config), tell

    return ask


INA_OPTIMIZERS = {
    strategy: partial(create_ina_optimizer, strategy)
    for strategy in ("guided", "adaptive", "classic")
}
BASELINE_OPTIMIZERS = {
    "tpe": partial(create_optuna_optimizer, "TPESampler"),
    "gp": create_optuna_gp_optimizer,
    "ngopt": create_ngopt_optimizer,
    "blendsearch": create_blend_search_optimizer,
    "random": partial(create_optuna_optimizer, "RandomSampler"),
}
