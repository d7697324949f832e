"""Minimizes the Rosenbrock function on two worker processes."""

import ina_async as ina

space = {"x": ina.Float(-2, 2), "y": ina.Float(-1, 3)}


def objective(params):
    return (1 - params["x"]) ** 2 + 100 * (params["y"] - params["x"] ** 2) ** 2


engine = ina.Engine(objective, space, trials=100, workers=2, seed=0, observers=[ina.Progress()])
best = engine.run_sync().best
print(f"best {best.score:.3g} at {best.params}")
