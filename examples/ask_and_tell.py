"""Calls ask and tell in batches of three trials, as a lab or a job queue would."""

import ina_async as ina

space = {"celsius": ina.Int(20, 90, step=5), "catalyst": ina.Choice(["iron", "nickel"])}


def measure_yield(params):
    return 90 - abs(params["celsius"] - 65) - 10 * (params["catalyst"] == "iron")


search = ina.Search(space, direction="maximize", seed=0)
for _ in range(6):
    batch = [search.ask() for _ in range(3)]
    for trial in reversed(batch):  # Results may arrive in any order.
        for event in search.tell(trial, measure_yield(trial.params)):
            if isinstance(event, ina.Improved):
                print(f"trial {trial.number} ({trial.horizon}) improved to {event.trial.score}")
print(f"best {search.best.score} at {search.best.params}")
