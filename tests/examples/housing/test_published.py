import ina_async as ina
from ina_async.examples.housing import published


def test_global_points_have_fewer_leaves_than_two_thirds_of_the_trees():
    search = ina.Search(published.SPACE, strategy=published.PublishedStrategy(), seed=0)
    proposed_params = [search.ask().params for _ in range(300)]
    assert all(
        2 <= params["num_leaves"] < params["n_estimators"] * 2 / 3 for params in proposed_params
    )
