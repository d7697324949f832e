import warnings

import pytest

import ina_async as ina


def run_engine(objective, **options):
    options = {"trials": 5, "backend": "thread", "strategy": "classic"} | options
    return ina.Engine(objective, {"x": ina.Float(0, 1)}, **options).run_sync()


def create_reporting_objective(steps):
    def objective(params):
        for step in steps:
            ina.report(params["x"], step)
        return params["x"]

    return objective


@pytest.mark.parametrize("trials", [1, 5])
@pytest.mark.parametrize(
    ("steps", "message"),
    [([], "no trial reported"), ([0, 1, 2] * 3, "did not increase"), ([9], "only one step")],
)
def test_unusable_reports_cause_one_warning(steps, message, trials):
    with pytest.warns(ina.SearchWarning, match=message) as caught:
        run_engine(create_reporting_objective(steps), prune=True, trials=trials)
    assert len(caught) == 1


@pytest.mark.parametrize(("steps", "prune"), [([0, 0, 1, 2], True), ([], False)])
def test_usable_or_unused_reports_cause_no_warning(steps, prune):
    with warnings.catch_warnings(action="error"):
        assert run_engine(create_reporting_objective(steps), prune=prune).best


def test_unsatisfied_constraint_is_named_with_the_closest_trial():
    def objective(params):
        return {"score": 0, "memory": 600 + abs(ina.current_trial().number - 3)}

    message = r"'memory': AtMost\(512.0\).*trial 3, with \{'memory': 600\}"
    with pytest.warns(ina.SearchWarning, match=message) as caught:
        result = run_engine(objective, require={"memory": ina.AtMost(512)})
    assert str(caught[0].message) in repr(result)


def test_errors_and_warnings_escape_control_characters():
    def objective(params, first_failure=1):
        assert ina.current_trial().number < first_failure, "\x1b[2J"
        return 0

    with pytest.warns(ina.SearchWarning, match=r"\\x1b\[2J"):
        run_engine(objective)
    with pytest.raises(ina.AllTrialsFailed) as exc_info:
        run_engine(lambda params: objective(params, first_failure=0))
    assert "\x1b" not in str(exc_info.value)
