import math

import pytest

import ina_async as ina


def collect_pruned_losses(objective):
    """Run a search, and return each pruned trial with the loss that the strategy received."""
    losses = []

    class RecordingStrategy(ina.Adaptive):
        def learn(self, history, horizon, improved):
            losses.append(history.losses[-1])

    space = {"x": ina.Float(0, 1)}
    options = {"trials": 30, "seed": 0, "prune": True, "backend": "thread"}
    trials = ina.Engine(objective, space, strategy=RecordingStrategy(), **options).run_sync().trials
    return [pair for pair in zip(trials, losses, strict=True) if pair[0].status == "pruned"]


def test_strategy_receives_forecast_final_loss_of_pruned_trial():
    def objective(params):
        for step in range(100):
            ina.report(abs(params["x"] - 0.3) + 1 / (step + 1) ** 2, step)
        return abs(params["x"] - 0.3)

    trials, losses = zip(*collect_pruned_losses(objective), strict=True)
    assert losses == pytest.approx([abs(trial.params["x"] - 0.3) for trial in trials])


def test_strategy_receives_diverged_trial_as_failure():
    def objective(params):
        for step in range(20):
            ina.report(math.nan if step > 5 and ina.current_trial().number == 9 else 1, step)
        return 1

    ((trial, loss),) = collect_pruned_losses(objective)
    assert (trial.number, trial.error) == (9, "reported nan at step 6")
    assert math.isnan(loss)
