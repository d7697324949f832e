"""A resume keeps the stored `require`, `noisy` and `constraint`, unless it drops them."""

import sys
from pathlib import Path

import pytest

import ina_async as ina
from ina_async.cli import main

SPACE = {"x": ina.Float(0, 1)}
MEMORY_LIMIT = {"memory": ina.AtMost(0.5)}


def measure_point(params):
    return {"score": params["x"], "memory": 1 - params["x"], "latency": 1}


def resume_with_engine(**options):
    options = {"trials": 8, "backend": "thread", "strategy": "classic", "seed": 0} | options
    return ina.Engine(measure_point, SPACE, store="run.db", **options).run_sync()


def resume_with_search(**options):
    search = ina.Search(SPACE, store="run.db", strategy="classic", **options)
    trial = search.ask()
    search.tell(trial, measure_point(trial.params))
    return search.result()


@pytest.fixture(params=[resume_with_engine, resume_with_search])
def resume_run(request):
    return request.param


def test_omitted_outcome_constraint_is_kept_until_it_is_dropped(resume_run):
    resume_with_engine(require=MEMORY_LIMIT)
    assert resume_run().best.score >= 0.5
    latency_limit = {"latency": ina.AtMost(2)}
    assert resume_run(require=latency_limit).require == MEMORY_LIMIT | latency_limit
    assert resume_run(require={"memory": None}).best.score < 0.5
    assert ina.load("run.db").require == latency_limit


def test_omitted_noisy_is_kept_until_it_is_dropped(resume_run):
    resume_with_engine(noisy=True)
    assert resume_run().noisy
    assert not resume_run(noisy=False).noisy
    assert not ina.load("run.db").noisy


@pytest.mark.filterwarnings("error::ina_async.SearchWarning")
def test_engine_warns_of_omitted_constraint_until_it_is_dropped():
    resume_with_engine()
    resume_with_engine(constraint=lambda params: params["x"] > 0.5)
    for _ in range(2):
        with pytest.warns(ina.SearchWarning, match="constraint, which this call omits"):
            assert resume_with_engine().best.score < 0.5
    with pytest.raises(ina.ConfigError, match="constraint=False"):
        resume_with_search()
    resume_with_engine(constraint=False)
    resume_with_engine()
    resume_with_search()


@pytest.mark.filterwarnings("error::ina_async.SearchWarning")
def test_search_rejects_omitted_constraint_until_it_is_dropped():
    resume_with_engine()
    resume_with_engine(constraint=lambda params: params["x"] > 0.5)
    store_bytes = Path("run.db").read_bytes()
    with pytest.raises(ina.ConfigError, match="constraint=False"):
        resume_with_search()
    assert Path("run.db").read_bytes() == store_bytes
    assert resume_with_search(constraint=False).best.score < 0.5
    assert resume_with_engine().best.score < 0.5


def test_kept_rules_do_not_carry_over_to_a_new_store():
    engine = ina.Engine(measure_point, SPACE, trials=2, backend="thread", store="run.db")
    ina.Search(SPACE, require=MEMORY_LIMIT, store="run.db")
    assert engine.run_sync().require == MEMORY_LIMIT
    Path("run.db").unlink()
    assert engine.run_sync().require == {}


def test_kept_outcome_constraint_applies_to_source_trials():
    source_trials = resume_with_engine().trials

    def propose_params(store, **options):
        ina.Search(SPACE, require=MEMORY_LIMIT, store=store)
        options |= {"strategy": "adaptive", "seed": 0, "start_from": source_trials}
        search = ina.Search(SPACE, store=store, **options)
        return [search.ask().params for _ in range(6)]

    assert propose_params("kept.db") == propose_params("passed.db", require=MEMORY_LIMIT)


def test_misspelled_name_that_failed_every_trial_can_be_corrected():
    with pytest.raises(ina.AllTrialsFailed):
        resume_with_engine(require=MEMORY_LIMIT | {"latnecy": ina.AtMost(2)})
    result = resume_with_engine(require={"latency": ina.AtMost(2)})
    assert (list(result.require), result.failures) == (["memory", "latency"], [])


def test_kept_noisy_is_rejected_with_pruning():
    resume_with_engine(noisy=True)
    with pytest.raises(ina.ConfigError, match="noisy=False"):
        resume_with_engine(prune=True)


@pytest.mark.slow
def test_ina_run_keeps_and_drops_rules():
    Path("x.toml").write_text('[x]\ntype = "float"\nlow = 0\nhigh = 1\n')
    command = ["run", "x.toml", "--store", "run.db", "--trials", "1", "--quiet"]
    program = ["--", sys.executable, "-c", "print(1)", "{x}"]
    assert main([*command, "--require", "score<=0", "--noisy", *program]) == 1
    assert main([*command, *program]) == 1
    assert ina.load("run.db").noisy
    assert main([*command, "--drop-require", "score", "--no-noisy", *program]) == 0
    assert not ina.load("run.db").noisy
