"""The horizon state machine, as `Search` exposes it through trials and events."""

import math

from hypothesis import given
from hypothesis import strategies as st

import ina_async as ina

SPACE = {"x": ina.Float(-5, 5), "y": ina.Float(-5, 5)}
# (horizon, is_improvement): (next horizon, kinds of the events after "evaluate").
# Transcribed from the algorithm's description, so that the test does not import the code's table.
EXPECTED_TRANSITIONS = {
    ("initial", True): ("local", ["improve"]),
    ("initial", False): ("local", []),
    ("local", True): ("local", ["improve"]),
    ("local", False): ("global", ["switch"]),
    ("global", True): ("local", ["improve", "switch"]),
    ("global", False): ("local", ["switch"]),
}


@given(
    strategy=st.sampled_from(["classic", "adaptive", "guided"]),
    direction=st.sampled_from(["minimize", "maximize"]),
    workers=st.integers(1, 5),
    results=st.lists(st.tuples(st.integers(0, 4), st.none() | st.integers(-5, 5)), max_size=25),
)
def test_results_in_any_order_follow_transition_table(strategy, direction, workers, results):
    search = ina.Search(SPACE, strategy=strategy, direction=direction, seed=0)
    pending_trials = [search.ask() for _ in range(workers)]
    sign = 1 if direction == "minimize" else -1
    best_loss, is_initial_design = math.inf, True
    for index, score in results:
        trial = pending_trials.pop(index % workers)
        is_improvement = score is not None and sign * score < best_loss
        best_loss = sign * score if is_improvement else best_loss
        expected_horizon, expected_kinds = EXPECTED_TRANSITIONS[trial.horizon, is_improvement]
        events = search.tell(trial, score)
        assert [event.kind for event in events] == ["evaluate", *expected_kinds]
        assert all(event.horizon == expected_horizon for event in events if event.kind == "switch")
        assert (search.best.score * sign if search.best else math.inf) == best_loss
        pending_trials.append(next_trial := search.ask())
        is_initial_design = is_initial_design and next_trial.horizon == "initial"
        assert is_initial_design or next_trial.horizon == expected_horizon
