"""The tuners that are compared. Each returns its trials' params, in order."""

import functools
import logging

import ina_async as ina

from ..optimizers import create_optuna_gp_optimizer, suggest_params
from .cache import cache_on_disk
from .models import MODELS
from .objective import cross_validate
from .tables import HELD_OUT_TABLES, LARGE_TABLE

TPE = "TPE"
GP = "Optuna's GP"
PORTFOLIO_TPE = "TPE after the preset's first 3 points"
COLD_START = "cold start"
PRESET = "preset"
SAME_TABLE = "one run on 2/3 of the table"
OTHER_TABLES = "nine runs on other tables"
INVERTED_RUN = "one run with inverted scores"
TABLE_NAMES = (*HELD_OUT_TABLES, LARGE_TABLE)
EARLIER_TRIAL_COUNT = 50
#: The earlier run on the same table has this fraction of its rows.
EARLIER_FRACTION = 2 / 3
PORTFOLIO_SIZE = 3


def derive_seed(table_name, seed):
    """With one seed for all tables, a tuner's random opening would be lucky on all or on none."""
    return seed * len(TABLE_NAMES) + TABLE_NAMES.index(table_name)


def run_search(model_name, table_name, seed, trial_count, space=None, fraction=1, **options):
    search = ina.Search(
        space or MODELS[model_name].space, seed=derive_seed(table_name, seed), **options
    )
    for _ in range(trial_count):
        trial = search.ask()
        search.tell(trial, cross_validate(model_name, table_name, trial.params, fraction)[0])
    return search.result()


def tune_with_search(*arguments, **options):
    return [trial.params for trial in run_search(*arguments, **options).trials]


def tune_with_tpe(model_name, table_name, seed, trial_count, first_params=()):
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=derive_seed(table_name, seed))
    )
    for params in first_params:
        study.enqueue_trial(params)
    space, all_params = ina.Space(MODELS[model_name].space), []
    for _ in range(trial_count):
        trial = study.ask()
        all_params.append(params := suggest_params(trial, space))
        study.tell(trial, cross_validate(model_name, table_name, params, 1)[0])
    return all_params


@cache_on_disk
def tune_with_gp(model_name, table_name, seed, trial_count):
    space, all_params = dict(ina.Space(MODELS[model_name].space)), []
    ask = create_optuna_gp_optimizer(space, derive_seed(table_name, seed), trial_count, 1, None)
    for _ in range(trial_count):
        params, tell = ask()
        all_params.append(params)
        tell(*cross_validate(model_name, table_name, params, 1))
    return all_params


def tune_with_portfolio(model_name, *arguments):
    search = ina.Search(ina.load_preset(model_name))
    portfolio = [search.ask().params for _ in range(PORTFOLIO_SIZE)]
    return tune_with_tpe(model_name, *arguments, portfolio)


def tune_with_preset(model_name, *arguments):
    return tune_with_search(model_name, *arguments, space=ina.load_preset(model_name))


@functools.cache
def run_earlier_search(model_name, table_name, seed, fraction):
    return run_search(model_name, table_name, seed, EARLIER_TRIAL_COUNT, fraction=fraction)


def tune_after_same_table(model_name, table_name, seed, trial_count):
    source = run_earlier_search(model_name, table_name, seed, EARLIER_FRACTION)
    return tune_with_search(model_name, table_name, seed, trial_count, start_from=[source])


def tune_after_other_tables(model_name, table_name, seed, trial_count):
    other_names = [name for name in HELD_OUT_TABLES if name != table_name]
    sources = [run_earlier_search(model_name, name, seed, 1) for name in other_names]
    return tune_with_search(model_name, table_name, seed, trial_count, start_from=sources)


def tune_after_inverted_run(model_name, table_name, seed, trial_count):
    source = ina.Search(MODELS[model_name].space)
    for trial in run_earlier_search(model_name, table_name, seed, EARLIER_FRACTION).trials:
        source.add(trial.params, -trial.score)
    return tune_with_search(model_name, table_name, seed, trial_count, start_from=[source.result()])


TUNERS = {
    TPE: tune_with_tpe,
    GP: tune_with_gp,
    PORTFOLIO_TPE: tune_with_portfolio,
    COLD_START: tune_with_search,
    PRESET: tune_with_preset,
    SAME_TABLE: tune_after_same_table,
    OTHER_TABLES: tune_after_other_tables,
    INVERTED_RUN: tune_after_inverted_run,
}
