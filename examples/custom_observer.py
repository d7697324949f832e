"""An observer that counts the trials and the improvements of each horizon."""

from collections import Counter

import ina_async as ina


class HorizonCounter:
    def __init__(self):
        self.trial_counts = Counter()
        self.improvement_counts = Counter()

    def __call__(self, event):
        match event:
            case ina.Evaluated(trial):
                self.trial_counts[trial.horizon] += 1
            case ina.Improved(trial):
                self.improvement_counts[trial.horizon] += 1
            case ina.Finished(best=best):
                for horizon, count in self.trial_counts.items():
                    improvement_count = self.improvement_counts[horizon]
                    print(f"{horizon}: {improvement_count} of {count} trials improved")
                print(f"best {best.score:.3g}")


space = {name: ina.Float(0, 10) for name in "abc"}
ina.Engine(
    lambda params: sum(abs(value - 3) for value in params.values()),
    space,
    trials=60,
    seed=0,
    observers=[HorizonCounter()],
).run_sync()
