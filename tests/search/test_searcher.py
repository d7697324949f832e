"""`Searcher`, driven directly: proposing, registering and recording trials."""

from dataclasses import replace

import pytest

import ina_async as ina
from ina_async.search.problem import Problem
from ina_async.search.searcher import ReplayStep, Searcher

SPACE = {"x": ina.Float(0, 1)}


def create_searcher(
    space=SPACE, seed=0, constraint=None, start_from=(), trial_limit=None, **goal_options
):
    goal = ina.Goal(**goal_options)
    problem = Problem(space, goal, "adaptive", seed, constraint, start_from, weigh_time=False)
    return Searcher(problem, seed, trial_limit)


def create_stored_trial(number, params, score=None):
    """Return a trial as a store would. It is pending if `score` is None."""
    trial = ina.Trial(number, params, ina.Horizon.INITIAL)
    return trial if score is None else trial.apply_outcome(ina.Outcome.of(score))


def start_trial(searcher):
    """Propose and register the next trial, or return None if there is none."""
    trial = searcher.propose_trial()
    return trial and searcher.register_trial(trial)


def record_score(searcher, trial, score):
    return searcher.record_result(searcher.apply_outcome(trial, ina.Outcome.of(score)))


def evaluate_trials(searcher, trial_count):
    trials = []
    for _ in range(trial_count):
        trial = start_trial(searcher)
        trials.append(record_score(searcher, trial, abs(trial.params["x"] - 0.3))[0].trial)
    return trials


def test_proposal_is_repeated_until_it_is_registered():
    searcher = create_searcher(start_from=[{"x": 0.25}])
    for number in range(2):
        trial = searcher.propose_trial()
        assert (searcher.propose_trial(), searcher.trial_count) == (trial, number)
        searcher.register_trial(trial)
    assert searcher.pending[0].params == {"x": 0.25} != searcher.pending[1].params


def test_registered_trials_are_numbered_and_pending_until_recorded():
    searcher = create_searcher()
    first, second = start_trial(searcher), start_trial(searcher)
    assert (first.number, second.number, searcher.trial_count) == (0, 1, 2)
    assert searcher.pending == {0: first, 1: second}
    record_score(searcher, second, 1)
    assert (searcher.pending, searcher.trial_count) == ({0: first}, 2)


def test_record_result_emits_improved_only_for_strictly_better_score():
    searcher = create_searcher()
    trials = [start_trial(searcher) for _ in range(4)]
    kinds = [
        [event.kind for event in record_score(searcher, trial, score) if event.kind != "switch"]
        for trial, score in zip(trials, [2, 2, None, 1], strict=True)
    ]
    assert kinds == [["evaluate", "improve"], ["evaluate"], ["evaluate"], ["evaluate", "improve"]]
    assert searcher.ranking.best.number == 3


@pytest.mark.parametrize(("memory", "expected_feasible"), [(5, True), (6, False)])
def test_apply_outcome_checks_outcome_constraints_and_records_nothing(memory, expected_feasible):
    searcher = create_searcher(require={"memory": ina.AtMost(5)})
    trial = start_trial(searcher)
    ended_trial = searcher.apply_outcome(trial, ina.Outcome.of({"score": 1, "memory": memory}))
    assert (ended_trial.status, ended_trial.feasible) == ("ok", expected_feasible)
    assert (searcher.pending, searcher.ranking.best) == ({0: trial}, None)


def test_register_trial_resolves_params():
    searcher = create_searcher({"model": {"activation": ina.Choice({"abs": abs, "none": None})}})
    trial = searcher.register_trial(create_stored_trial(0, {"model.activation": "abs"}))
    assert trial.params == {"model": {"activation": abs}}
    assert trial.plain_params == {"model.activation": "abs"}


def test_replayed_searcher_proposes_same_trials_as_original():
    original, replayed = create_searcher(), create_searcher()
    trials, steps = [], []
    for _ in range(10):  # Each pair of trials finishes in reverse order.
        first, second = start_trial(original), start_trial(original)
        second, first = (
            record_score(original, trial, trial.params["x"])[0].trial for trial in (second, first)
        )
        trials += [first, second]
        steps += [ReplayStep(trial.number, is_result=False) for trial in (first, second)]
        steps += [ReplayStep(trial.number, is_result=True) for trial in (second, first)]
    assert len(list(replayed.replay_steps(steps, trials))) == 20
    assert evaluate_trials(replayed, 5) == evaluate_trials(original, 5)


def test_trial_seed_depends_only_on_search_seed_and_trial_number():
    searcher = create_searcher()
    trial_seeds = [searcher.compute_trial_seed(number) for number in range(50)]
    evaluate_trials(searcher, 3)
    assert [searcher.compute_trial_seed(number) for number in range(50)] == trial_seeds
    assert len(set(trial_seeds)) == 50
    assert all(0 <= seed < 2**32 for seed in trial_seeds)
    assert create_searcher(seed=1).compute_trial_seed(0) != trial_seeds[0]


def test_finite_space_is_exhausted_without_repeating_registered_point():
    searcher = create_searcher({"x": ina.Int(0, 2)})
    searcher.register_trial(create_stored_trial(0, {"x": 1}))
    assert sorted(trial.params["x"] for trial in iter(lambda: start_trial(searcher), None)) == [
        0,
        2,
    ]
    assert searcher.is_exhausted


@pytest.mark.parametrize("x", [0.9, 7.0], ids=["violates constraint", "outside space"])
def test_excluded_result_is_never_best_and_does_not_influence_proposals(x):
    def propose_after_excluded_score(score):
        searcher = create_searcher(constraint=lambda params: params["x"] < 0.5)
        trial = replace(create_stored_trial(0, {"x": x}, score), feasible=False)
        searcher.record_result(searcher.register_trial(trial))
        assert searcher.ranking.best is None
        return evaluate_trials(searcher, 20)

    assert propose_after_excluded_score(-100) == propose_after_excluded_score(100)


@pytest.mark.parametrize("x", [0.9, 7.0], ids=["violates constraint", "outside space"])
def test_replacement_has_allowed_point_and_keeps_number_and_cost(x):
    searcher = create_searcher(constraint=lambda params: params["x"] < 0.5)
    trial = replace(create_stored_trial(0, {"x": x}), feasible=False, spent={"cost": 2})
    replacement = searcher.propose_replacement(searcher.register_trial(trial))
    assert (replacement.number, replacement.spent, replacement.feasible) == (0, {"cost": 2}, True)
    assert replacement.params["x"] < 0.5
    assert (searcher.pending, searcher.trial_count) == ({0: replacement}, 1)


@pytest.mark.parametrize(("is_allowed_again", "expected_count"), [(False, 0), (True, 1)])
def test_evaluated_start_point_is_repeated_only_if_allowed(is_allowed_again, expected_count):
    start_point = {"x": 0.25}
    searcher = create_searcher(start_from=[start_point, start_point])
    searcher.record_result(searcher.register_trial(create_stored_trial(0, start_point, OSError())))
    if is_allowed_again:
        searcher.allow_reevaluation([start_point])
    proposed_params = [start_trial(searcher).params for _ in range(3)]
    assert proposed_params.count(start_point) == expected_count


def test_noisy_search_needs_all_results_only_before_final_replication_batch():
    searcher = create_searcher(noisy=True, trial_limit=12)
    trials, blocking_numbers = [], []
    for number in range(12):
        if searcher.needs_all_results:
            blocking_numbers.append(number)
        trials += evaluate_trials(searcher, 1)
    assert blocking_numbers == [8]
    assert [trial.confirmation for trial in trials] == [None] * 8 + [12] * 4
    assert len({trial.params["x"] for trial in trials[8:]}) == 1


def test_noisy_search_repeats_points_of_exhausted_space():
    trials = evaluate_trials(create_searcher({"x": ina.Int(0, 1)}, noisy=True), 6)
    assert {trial.params["x"] for trial in trials[:2]} == {0, 1}
    assert [trial.number for trial in trials] == list(range(6))
