import pytest

import ina_async as ina


def run_attempt(steps, score=0.0, **task_fields):
    def objective(params):
        for step in steps:
            ina.report(score, step)
        return score

    return ina.Task(0, {}, **task_fields).run(objective)


@pytest.mark.parametrize("checkpoint_step", [0, 5, 42, 100])
def test_continued_attempt_has_the_reports_of_an_uninterrupted_one(checkpoint_step):
    earlier_reports = run_attempt(range(checkpoint_step)).reports
    outcome = run_attempt(range(checkpoint_step, 100), earlier_reports=earlier_reports)
    assert list(outcome.reports) == list(run_attempt(range(100)).reports)


def test_repeated_steps_replace_earlier_reports():
    outcome = run_attempt([2, 3], earlier_reports=dict.fromkeys(range(5), 1.0))
    assert outcome.reports == {0: 1, 1: 1, 2: 0, 3: 0}
    assert outcome.ignored_report_count == 0


def test_pruning_rule_receives_earlier_reports():
    class PruneThirdReport:
        def should_prune(self, reports):
            return len(reports) == 3

    outcome = run_attempt([2, 3], earlier_reports={0: 1, 1: 1}, pruning_rule=PruneThirdReport())
    assert (outcome.status, list(outcome.reports)) == ("pruned", [0, 1, 2])


def test_steps_that_do_not_increase_are_ignored_and_counted():
    outcome = run_attempt([0, 1, 2] * 3)
    assert (list(outcome.reports), outcome.ignored_report_count) == ([0, 1, 2], 6)
