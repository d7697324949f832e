import pytest

import ina_async as ina


@pytest.fixture(params=["classic", "adaptive", "guided"])
def collect_params(request):
    """A function that runs a search and returns each trial's params. Parametrized by strategy."""

    def run_search(space, max_trial_count, objective=lambda params: 0.0):
        search, all_params = ina.Search(space, seed=0, strategy=request.param), []
        while len(all_params) < max_trial_count and (trial := search.ask()):
            search.tell(trial, objective(trial.params))
            all_params.append(trial.params)
        return all_params

    return run_search
