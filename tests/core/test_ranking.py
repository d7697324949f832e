from hypothesis import given
from hypothesis import strategies as st

import ina_async as ina

SCORES = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=8)


@given(SCORES, st.randoms(use_true_random=False), st.booleans())
def test_best_and_front_do_not_depend_on_result_order(scores, rng, is_multi_objective):
    direction = {"score": "minimize", "other": "maximize"} if is_multi_objective else "minimize"
    search = ina.Search({"x": ina.Float(0, 1)}, direction=direction, strategy="classic")
    trials = [search.ask() for _ in scores]
    for trial in rng.sample(trials, len(trials)):
        score, other = scores[trial.number]
        search.tell(trial, {"score": score, "other": other})
    assert (search.best, search.front) == (search.result().best, search.result().front)
