"""`Scheduler`, driven directly: the window, result order, retries and stop reasons."""

import random
from dataclasses import replace

import pytest

import ina_async as ina
from ina_async.scheduling.result_order import ResultQueue
from ina_async.scheduling.schedule import MAX_BACKOFF_TRIALS_PER_SLOT, Scheduler
from ina_async.scheduling.stopping import MAX_TRIALS_WITHOUT_METRIC, Limits
from ina_async.search.problem import Problem
from ina_async.search.searcher import Searcher

SPACE = {"x": ina.Float(0, 1)}


def create_scheduler(workers=1, is_ordered=False, space=SPACE, pruning_rule=None, **limits):
    problem = Problem(space, ina.Goal(), "adaptive", 0, None, (), weigh_time=False)
    searcher = Searcher(problem, seed=0)
    return Scheduler(searcher, Limits(**limits), ResultQueue(workers, is_ordered), pruning_rule)


def start_all_trials(scheduler):
    """Start trials until the scheduler has none to start, and return them."""
    return [proposal.trial for proposal in iter(scheduler.start_trial, None)]


def finish_trial(scheduler, trial, return_value=0):
    scheduler.finish_trial(trial.apply_outcome(ina.Outcome.of(return_value)))


def fail_attempt(scheduler, trial, **metrics):
    """End the current attempt of `trial` as one that will be retried."""
    scheduler.finish_trial(replace(trial, metrics=metrics).reset_to_pending(trial.attempts + 1))


def run_sequentially(scheduler, return_values):
    for return_value in return_values:
        assert scheduler.stop_reason is None
        finish_trial(scheduler, scheduler.start_trial().trial, return_value)


def list_unrecorded_numbers(scheduler):
    """Return the trials that the searcher has proposed, and whose results it lacks."""
    return list(scheduler._searcher.pending)


@pytest.mark.parametrize(
    ("workers", "is_ordered", "expected_window_size"),
    [(1, False, 1), (3, False, 3), (8, False, 10), (1, True, 1), (3, True, 7)],
)
def test_window_limits_trials_in_flight(workers, is_ordered, expected_window_size):
    scheduler = create_scheduler(workers, is_ordered)
    trials = start_all_trials(scheduler)
    assert [trial.number for trial in trials] == list(range(expected_window_size))
    assert not scheduler.can_prepare_trial
    finish_trial(scheduler, trials[0])
    assert [trial.number for trial in start_all_trials(scheduler)] == [expected_window_size]


def test_prepared_trial_occupies_window():
    scheduler = create_scheduler()
    scheduler.prepare_trial()
    assert (scheduler.can_prepare_trial, scheduler.can_start_trial) == (False, True)
    assert scheduler.start_trial().trial.number == 0


def test_unordered_results_are_recorded_in_completion_order():
    scheduler = create_scheduler(workers=3)
    trials = start_all_trials(scheduler)
    for number in (2, 0, 1):
        finish_trial(scheduler, trials[number])
        assert number not in list_unrecorded_numbers(scheduler)


def test_ordered_results_wait_for_lower_trial_numbers():
    scheduler = create_scheduler(workers=2, is_ordered=True)
    trials = start_all_trials(scheduler)
    finish_trial(scheduler, trials[2])
    finish_trial(scheduler, trials[1])
    assert list_unrecorded_numbers(scheduler) == [0, 1, 2, 3]
    assert not scheduler.can_start_trial
    finish_trial(scheduler, trials[0])
    assert min(list_unrecorded_numbers(scheduler)) == 3


def test_ordered_proposals_are_independent_of_completion_order():
    def collect_params(finish_index):
        scheduler = create_scheduler(workers=3, is_ordered=True, trials=40)
        running_trials, params_by_number = start_all_trials(scheduler), {}
        while running_trials:
            trial = running_trials.pop(finish_index)
            params_by_number[trial.number] = trial.params
            finish_trial(scheduler, trial, abs(trial.params["x"] - 0.3))
            running_trials += start_all_trials(scheduler)
        assert len(params_by_number) == 40
        return params_by_number

    assert collect_params(finish_index=0) == collect_params(finish_index=-1)


def test_flush_records_results_buffered_behind_cancelled_trial():
    scheduler = create_scheduler(workers=2, is_ordered=True, trials=3)
    trials = start_all_trials(scheduler)
    finish_trial(scheduler, trials[2])
    finish_trial(scheduler, trials[1])
    scheduler.flush_results([replace(trials[0], status=ina.Status.CANCELLED)])
    assert list_unrecorded_numbers(scheduler) == [0]
    assert scheduler.stop_reason is None  # A cancelled trial does not count against `trials`.


def test_trial_in_backoff_does_not_occupy_window():
    scheduler = create_scheduler()
    fail_attempt(scheduler, scheduler.start_trial().trial)
    assert [trial.number for trial in start_all_trials(scheduler)] == [1]
    assert list_unrecorded_numbers(scheduler) == [0, 1]


def test_trial_in_backoff_occupies_window_when_ordered():
    scheduler = create_scheduler(is_ordered=True)
    fail_attempt(scheduler, scheduler.start_trial().trial)
    assert scheduler.start_trial() is None


def test_number_of_trials_in_backoff_is_limited():
    scheduler = create_scheduler(trials=100)
    for proposal in iter(scheduler.start_trial, None):
        if proposal.trial.number % 2:
            finish_trial(scheduler, proposal.trial, 0)
        else:
            fail_attempt(scheduler, proposal.trial)
    assert len(scheduler.cancel_retries()) == 1 + MAX_BACKOFF_TRIALS_PER_SLOT


@pytest.mark.parametrize(("workers", "expected_count"), [(1, 2), (4, 4)])
def test_no_new_trial_starts_during_an_outage(workers, expected_count):
    scheduler = create_scheduler(workers=workers, trials=100)
    while proposals := [p for _ in range(workers) if (p := scheduler.start_trial())]:
        for proposal in proposals:
            fail_attempt(scheduler, proposal.trial)
    assert len(list_unrecorded_numbers(scheduler)) == expected_count
    assert not scheduler.can_prepare_trial
    scheduler.mark_retry_due(0)
    finish_trial(scheduler, scheduler.start_trial().trial, 0)
    assert scheduler.start_trial().trial.number == expected_count


def test_due_retry_starts_before_new_trial_with_same_seed():
    scheduler = create_scheduler(workers=2)
    first_attempt = scheduler.start_trial()
    fail_attempt(scheduler, first_attempt.trial)
    scheduler.prepare_trial()
    scheduler.mark_retry_due(0)
    retry = scheduler.start_trial()
    assert (retry.trial.number, retry.trial.attempts, retry.seed) == (0, 2, first_attempt.seed)
    assert retry.trial.params == first_attempt.trial.params


def test_cancel_retries_returns_trials_in_backoff_and_due_retries():
    scheduler = create_scheduler(workers=2, trials=2)
    for trial in start_all_trials(scheduler):
        fail_attempt(scheduler, trial)
    scheduler.mark_retry_due(0)
    assert sorted(trial.number for trial in scheduler.cancel_retries()) == [0, 1]
    assert not scheduler.can_start_trial


def test_retry_starts_after_target_is_reached():
    scheduler = create_scheduler(workers=2, target=0)
    failing_trial, best_trial = start_all_trials(scheduler)
    fail_attempt(scheduler, failing_trial)
    finish_trial(scheduler, best_trial, 0)
    scheduler.mark_retry_due(0)
    assert scheduler.stop_reason == "target"
    assert [trial.number for trial in start_all_trials(scheduler)] == [0]


def test_retry_does_not_start_after_budget_is_exhausted():
    scheduler = create_scheduler(budget={"cost": 1})
    fail_attempt(scheduler, scheduler.start_trial().trial, cost=1)
    scheduler.mark_retry_due(0)
    assert (scheduler.stop_reason, scheduler.allows_retries) == ("budget", False)
    assert scheduler.start_trial() is None


def test_budget_counts_each_attempt_once():
    scheduler = create_scheduler(budget={"cost": 4})
    fail_attempt(scheduler, scheduler.start_trial().trial, cost=2)
    scheduler.mark_retry_due(0)
    run_sequentially(scheduler, [{"score": 0, "cost": 1}] * 2)
    assert scheduler.stop_reason == "budget"


@pytest.mark.parametrize(
    ("options", "return_values", "expected_reason"),
    [
        ({"trials": 3}, [1, None, 0], "trials"),
        ({"target": 1}, [3, 2, 1], "target"),
        ({"patience": 2}, [2, 2, 1, 1, None, 5], "patience"),
        ({"max_failures": 2}, [None, 0, None, None], "failures"),
        ({"budget": {"cost": 1}}, [{"score": 0, "cost": 0.1}] * 10, "budget"),
        ({"trials": 1, "target": 0}, [0], "target"),
    ],
)
def test_stop_reason_is_set_by_last_result(options, return_values, expected_reason):
    scheduler = create_scheduler(**options)
    run_sequentially(scheduler, return_values)
    assert scheduler.stop_reason == expected_reason
    assert scheduler.start_trial() is None


def test_exhausted_space_is_reported_only_after_running_trials_finish():
    scheduler = create_scheduler(workers=3, space={"x": ina.Int(0, 1)})
    first_trial, last_trial = start_all_trials(scheduler)
    finish_trial(scheduler, first_trial)
    assert scheduler.stop_reason is None
    finish_trial(scheduler, last_trial)
    assert scheduler.stop_reason == "exhausted"


def test_consecutive_failures_are_listed_only_when_they_stop_run():
    scheduler = create_scheduler(max_failures=2)
    run_sequentially(scheduler, [None, 0, None])
    assert scheduler.consecutive_failures == []
    run_sequentially(scheduler, [None])
    assert scheduler.consecutive_failures == [2, 3]


@pytest.mark.parametrize(("is_ordered", "expected_numbers"), [(False, []), (True, [1, 2, 3])])
def test_prepared_trials_start_after_stop_only_when_ordered(is_ordered, expected_numbers):
    scheduler = create_scheduler(workers=2, is_ordered=is_ordered, target=0)
    trial = scheduler.start_trial().trial
    scheduler.prepare_trial()
    finish_trial(scheduler, trial, 0)
    assert scheduler.stop_reason == "target"
    assert [trial.number for trial in start_all_trials(scheduler)] == expected_numbers


def test_unreported_budget_metric_raises_at_next_proposal():
    scheduler = create_scheduler(budget={"cost": 1})
    run_sequentially(scheduler, [0] * MAX_TRIALS_WITHOUT_METRIC)
    with pytest.raises(ina.ConfigError, match="budget names 'cost'"):
        scheduler.start_trial()


def test_each_proposal_has_snapshot_of_pruning_rule():
    class RecordingRule:
        def __init__(self):
            self.trial_numbers = []

        def learn(self, trial, direction):
            self.trial_numbers.append(trial.number)

    scheduler = create_scheduler(pruning_rule=RecordingRule())
    proposals = []
    for _ in range(3):
        proposals.append(proposal := scheduler.start_trial())
        finish_trial(scheduler, proposal.trial)
    assert [proposal.pruning_rule.trial_numbers for proposal in proposals] == [[], [0], [0, 1]]


@pytest.mark.parametrize("seed", range(5))
def test_ordered_budget_funds_the_same_trials_in_any_completion_order(seed):
    def run_trials(choose_index):
        scheduler = create_scheduler(workers=3, is_ordered=True, budget={"cost": 30})
        running_trials, finished_params = [], {}
        while running_trials := running_trials + start_all_trials(scheduler):
            trial = running_trials.pop(choose_index(len(running_trials)))
            finish_trial(scheduler, trial, {"score": 0, "cost": 1 + trial.number % 4})
            finished_params[trial.number] = trial.params
        return finished_params

    assert run_trials(random.Random(seed).randrange) == run_trials(lambda count: 0)
