"""The objects that an application receives neither affect the run nor reveal labelled values."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

SPACES = [{"x": ina.Float(0, 1)}, {"group": {"x": ina.Float(0, 1)}}]


def get_x(params):
    return params.get("group", params)["x"]


def clear_trial(trial):
    trial.params.get("group", trial.params)["x"] = -1
    trial.metrics.get("history", []).clear()


def assert_intact(result):
    assert all(get_x(t.params) == t.score == t.metrics["history"][0] for t in result.trials)


@pytest.mark.parametrize("space", SPACES)
def test_observer_that_mutates_trials_does_not_affect_run(space):
    async def objective(params):
        await anyio.sleep(0.002)
        for trial in engine.snapshot().trials[-1:]:
            clear_trial(trial)
        return {"score": get_x(params), "history": [get_x(params)]}

    async def handle_event(event):
        for trial in getattr(event, "trials", [getattr(event, "trial", None)]):
            if trial:
                clear_trial(trial)

    for trials in (4, 8):
        options = {"trials": trials, "store": "run.db", "observers": [handle_event], "version": "1"}
        engine = ina.Engine(objective, space, **options)
        assert_intact(engine.run_sync())
        assert_intact(ina.load("run.db"))


@pytest.mark.parametrize("space", SPACES)
def test_mutating_trials_of_a_search_does_not_affect_it(space):
    search = ina.Search(space)
    for _ in range(3):
        trial = search.ask()
        score = get_x(trial.params)
        clear_trial(search.result().trials[-1])
        events = search.tell(trial.number, {"score": score, "history": [score]})
        for exposed_trial in (trial, events[0].trial, search.best, *search.front):
            clear_trial(exposed_trial)
    assert_intact(search.result())


@pytest.mark.parametrize("store", [None, "run.db"])
def test_threads_share_a_search(store):
    search = ina.Search(SPACES[0], store=store)

    def run_trial(_):
        trial = search.ask()
        return search.tell(trial, trial.params["x"])[0].sequence, search.best.score

    with ThreadPoolExecutor(4) as executor:
        sequences = [sequence for sequence, _ in executor.map(run_trial, range(40))]
    assert len(set(sequences)) == 40
    assert [trial.score for trial in search.result().trials] == [
        trial.params["x"] for trial in search.result().trials
    ]


def test_repr_shows_labels_instead_of_objects():
    @dataclass
    class Provider:
        api_key: str

    space, recorder = {"provider": ina.Choice({"first": Provider("secret")})}, Recorder()
    result = ina.Engine(len, space, backend="thread", observers=[recorder]).run_sync()
    text = repr([result, result.trials, recorder.events])
    assert "'provider': 'first'" in text and "secret" not in text


def test_search_merges_outcome_constraints_by_name():
    memory, latency = {"memory": ina.AtMost(512)}, {"latency": ina.AtMost(10)}
    ina.Search(SPACES[0], store="run.db", require=memory)
    ina.Search(SPACES[0], store="run.db", require=latency)
    assert ina.load("run.db").require == memory | latency
    ina.Search(SPACES[0], store="run.db", require={"memory": None})
    assert ina.load("run.db").require == latency


def test_observer_that_mutates_a_labelled_value_does_not_affect_run():
    async def objective(params):
        await anyio.sleep(0.002)
        return len(params["model"]["layers"])

    async def handle_event(event):
        if isinstance(event, ina.Proposed):
            event.trial.params["model"]["layers"].append(9)

    space = SPACES[0] | {"model": ina.Choice({"small": {"layers": [1]}})}
    result = ina.Engine(objective, space, trials=3, observers=[handle_event]).run_sync()
    assert [trial.score for trial in result.trials] == [1, 1, 1]
