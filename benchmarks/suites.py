"""The benchmark suites: their problems, budgets, baselines and seed counts.

Search defaults are chosen on the `tune` split. Published figures come from the `report` split,
which shares no task, data set, table or BBOB instance with it.
"""

from dataclasses import dataclass, field

import numpy as np

from . import curves, metrics, yahpo

#: Space-separated names of HPOBench and HPOLib tables, by split.
TABLE_NAMES = {
    "tune": "car vehicle kc1 blood_transfusion naval_propulsion protein_structure",
    "report": "phoneme australian segment credit_g parkinsons_telemonitoring slice_localization",
}
NAS_PROBLEMS = {"tune": ["table-cifar10"], "report": ["table-cifar100", "table-imagenet"]}
FIRST_BBOB_INSTANCE = {"tune": 1, "report": 51}
ALL_BBOB_FUNCTIONS = range(1, 25)
#: Two functions from each of BBOB's five groups.
SAMPLED_BBOB_FUNCTIONS = (1, 3, 7, 8, 10, 14, 15, 17, 20, 21)
#: On the `tune` split these get the default seed counts, so that `compare` is fast.
SLOW_SUITES = ["yahpo", "lcbench", "xgboost", "tables", "mean-tables"]


def make_seed_counts(default_count, **overrides):
    """Map TPE and the released checkout, which only `compare` runs, to `default_count`."""
    return {"tpe": default_count, curves.RELEASED: default_count, **overrides}


@dataclass(frozen=True)
class Suite:
    title: str
    problem_names: list[str]
    baseline_seed_counts: dict[str, int] = field(default_factory=lambda: make_seed_counts(5))
    #: For ina_async, and for any baseline that is not in `baseline_seed_counts`.
    seed_count: int = 5
    trial_count: int = 100
    worker_count: int = 1
    #: If true, runs are compared by recorded seconds, and `trial_count` is only an upper limit.
    has_time_budget: bool = False

    def get_curves(self, optimizer, seed_count=None):
        seed_count = seed_count or self.baseline_seed_counts.get(optimizer, self.seed_count)
        return curves.get_curves(optimizer, self, seed_count)

    def get_best_scores(self, optimizer, seed_count=None):
        """Return the best score so far, indexed by problem, seed, and trial or time step."""
        curve_table = self.get_curves(optimizer, seed_count)
        if self.has_time_budget:
            time_budgets = map(curves.compute_time_budget, self.problem_names)
            return np.array(list(map(metrics.resample_by_time, curve_table, time_budgets)))
        return curve_table[..., curves.BEST_SCORE_COLUMN]

    def is_cached(self, baseline):
        config_table = curves.build_run_configs(self, self.baseline_seed_counts[baseline])
        configs = (config for problem_configs in config_table for config in problem_configs)
        return all(curves.get_cache_path(baseline, config).exists() for config in configs)


def build_suites(split):
    instance = FIRST_BBOB_INSTANCE[split]

    def list_bbob_problems(function_ids, *dimension_counts):
        return [
            f"bbob-{function_id}-{dimensions}-{instance}"
            for dimensions in dimension_counts
            for function_id in function_ids
        ]

    def list_bbob_variants(problem_type):
        return [
            f"{problem_type}-{function_id}-{instance}" for function_id in SAMPLED_BBOB_FUNCTIONS
        ]

    lcbench = yahpo.list_problem_names(split, "lcbench")
    xgboost = yahpo.list_problem_names(split, "xgboost")
    tables = [f"table-{name}" for name in TABLE_NAMES[split].split()]
    mean_tables = [f"{name}-mean" for name in tables]
    bbob_and_tables = list_bbob_problems(SAMPLED_BBOB_FUNCTIONS, 5) + tables

    yahpo_seeds = make_seed_counts(25, gp=6, ngopt=5, blendsearch=10, random=5, released=10)
    bbob_seeds = make_seed_counts(3, ngopt=3, blendsearch=3, random=3)
    table_seeds = make_seed_counts(10, ngopt=5, blendsearch=10, random=10, released=30)
    high_variance_seeds = make_seed_counts(5, released=20)
    suites = {
        "yahpo": Suite("YAHPO", lcbench + xgboost, yahpo_seeds, seed_count=30),
        "lcbench": Suite("YAHPO, LCBench alone", lcbench, yahpo_seeds, seed_count=30),
        "xgboost": Suite("YAHPO, XGBoost alone", xgboost, yahpo_seeds, seed_count=30),
        "bbob": Suite(
            "BBOB", list_bbob_problems(ALL_BBOB_FUNCTIONS, 2, 5, 10), bbob_seeds, seed_count=3
        ),
        "bbob-5": Suite("BBOB in five dimensions", list_bbob_problems(ALL_BBOB_FUNCTIONS, 5)),
        "tables": Suite("Tables, one run", tables, table_seeds, seed_count=30),
        "mean-tables": Suite("Tables, mean of runs", mean_tables, table_seeds, seed_count=30),
        "time": Suite("Recorded time, tables", tables, trial_count=400, has_time_budget=True),
        "30-trials": Suite("30 trials", bbob_and_tables, trial_count=30),
        "1000-trials": Suite(
            "1,000 trials",
            bbob_and_tables[::2],
            make_seed_counts(3, released=10),
            seed_count=10,
            trial_count=1000,
        ),
        "40-parameters": Suite(
            "40 parameters",
            list_bbob_problems(SAMPLED_BBOB_FUNCTIONS, 40),
            make_seed_counts(3),
            seed_count=3,
        ),
        "categorical": Suite(
            "Mostly categorical", list_bbob_variants("categorical") + NAS_PROBLEMS[split]
        ),
        "conditional": Suite(
            "Conditional", list_bbob_variants("conditional"), high_variance_seeds, seed_count=20
        ),
        "noisy": Suite("Noisy", list_bbob_variants("noisy"), high_variance_seeds, seed_count=20),
        "failing": Suite("A region always fails", list_bbob_variants("failing")),
        "8-in-flight": Suite(
            "8 in flight", bbob_and_tables, make_seed_counts(3), seed_count=3, worker_count=8
        ),
        "32-in-flight": Suite(
            "32 in flight, 200 trials",
            bbob_and_tables[::2],
            make_seed_counts(3),
            seed_count=3,
            trial_count=200,
            worker_count=32,
        ),
    }
    if split == "tune":
        for name in SLOW_SUITES:
            suites[name] = Suite(suites[name].title, suites[name].problem_names)
    return suites
