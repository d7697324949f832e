import pytest


@pytest.fixture
def run_trials():
    """A function that asks and tells up to `max_trial_count` times, and returns those trials."""

    def ask_and_tell(search, objective, max_trial_count):
        trials = []
        while len(trials) < max_trial_count and (trial := search.ask()):
            trials.append(search.tell(trial, objective(trial.params))[0].trial)
        return trials

    return ask_and_tell
