"""Random sequences of operations on a stored run, compared with a simple model of it."""

import contextlib
import io
import json
import multiprocessing
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import ina_async as ina
from ina_async.cli import main
from ina_async.html_report.live import StorePoller

KEEP_COUNT = 1


def measure_point(params):
    """Lower scores need more memory, and rounding causes ties."""
    return {"score": round(params["x"], 1), "memory": 1 - params["x"]}


def save_model(trial):
    (trial.folder / "model").touch()


class StoredRunMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(dir=".")).resolve()
        self.store = self.directory / "run.db"
        self.low, self.memory_limit = 0.0, 1.0
        #: The model: the params of each result that was acknowledged, by trial number.
        self.results = {}
        #: The trials without a model file: added ones, and those deleted before a rule change.
        self.numbers_without_model = set()
        #: The best trials' model files that a copy or a change of rules has left behind.
        self.protected_files = set()
        self.reopen_search()
        self.poller = StorePoller(self.store)

    @property
    def options(self):
        require = {"memory": ina.AtMost(self.memory_limit)}
        space = {"x": ina.Float(self.low, 1)}
        return {
            "space": space,
            "require": require,
            "store": self.store,
            "seed": 0,
            "strategy": "adaptive",
        }

    def reopen_search(self):
        self.search = ina.Search(**self.options)

    def run_engine(self, new_trial_count, workers, fatal_call_count=None):
        """Run in a child process, which kills itself at the objective's `fatal_call_count`."""
        announced_path, calls = self.directory / "announced", []

        async def objective(params):
            save_model(ina.current_trial())
            calls.append(params)
            if len(calls) == fatal_call_count:
                os.kill(os.getpid(), signal.SIGKILL)
            return measure_point(params)

        async def record_result(event):
            if isinstance(event, ina.Evaluated):
                with announced_path.open("a") as file:
                    print(json.dumps([event.trial.number, event.trial.params]), file=file)

        announced_path.write_text("")
        engine = ina.Engine(
            objective,
            trials=self.search.asked + new_trial_count,
            workers=workers,
            keep=KEEP_COUNT,
            version="1",
            observers=[record_result],
            **self.options,
        )
        process = multiprocessing.get_context("fork").Process(target=engine.run_sync)
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if fatal_call_count else 0)
        self.results |= dict(map(json.loads, announced_path.read_text().splitlines()))
        for trial in ina.load(self.store).trials:  # A result is saved before it is announced.
            if trial.status == "ok":
                self.results.setdefault(trial.number, trial.params)

    def find_best_model_files(self):
        best = self.search.best
        return set(best.folder.glob("model")) if best else set()

    def apply_rules(self, low, memory_limit):
        if (low, memory_limit) != (self.low, self.memory_limit):
            # Under other rules, the best may be a trial whose directory was deleted long ago.
            trials = ina.load(self.store).trials
            self.numbers_without_model |= {
                t.number for t in trials if t.status == "ok" and not t.folder.exists()
            }
        model_files, self.low, self.memory_limit = self.find_best_model_files(), low, memory_limit
        self.reopen_search()
        self.protected_files |= model_files - self.find_best_model_files()

    @rule()
    def ask_trial(self):
        save_model(self.search.ask())

    @precondition(lambda self: self.search.asked > len(self.results))
    @rule(data=st.data())
    def tell_result(self, data):
        trials = self.search.result().trials
        trial = data.draw(st.sampled_from([t for t in trials if t.number not in self.results]))
        save_model(trial)
        self.search.tell(trial, measure_point(trial.params))
        self.results[trial.number] = trial.params

    @rule(x=st.floats(0.6, 1))
    def add_result(self, x):
        number = self.search.add({"x": x}, measure_point({"x": x}))[0].trial.number
        self.results[number] = {"x": x}
        self.numbers_without_model.add(number)

    @rule(count=st.integers(1, 6), workers=st.sampled_from([1, 4]))
    def resume_run(self, count, workers):
        self.run_engine(count, workers)

    @rule(call_count=st.integers(1, 6), workers=st.sampled_from([1, 4]))
    def kill_run(self, call_count, workers):
        self.run_engine(10, workers, call_count)

    @rule(in_new_directory=st.booleans())
    def copy_store(self, in_new_directory):
        self.protected_files |= self.find_best_model_files()
        self.search.ask()  # Merges the write-ahead log of a killed run.
        directory = tempfile.mkdtemp(dir=self.directory) if in_new_directory else self.store.parent
        self.store = Path(shutil.copy(self.store, Path(directory, f"{self.search.asked}.db")))
        self.poller = StorePoller(self.store)
        self.reopen_search()

    @rule(low=st.sampled_from([0.0, 0.3, 0.6]))
    def update_space(self, low):
        self.apply_rules(low, self.memory_limit)

    @rule(limit=st.sampled_from([1.0, 0.7, 0.4]))
    def update_outcome_constraint(self, limit):
        self.apply_rules(self.low, limit)

    def find_expected_best(self):
        values = {number: measure_point(params) for number, params in self.results.items()}
        feasible = [
            (values[number]["score"], number)
            for number, params in self.results.items()
            if params["x"] >= self.low and values[number]["memory"] <= self.memory_limit
        ]
        return min(feasible)[1] if feasible else None

    @invariant()
    def check_no_result_is_lost(self):
        trials = [trial for trial in ina.load(self.store).trials if trial.status == "ok"]
        assert {trial.number: trial.params for trial in trials} == self.results
        assert all(trial.values == measure_point(trial.params) for trial in trials)

    @invariant()
    def check_every_view_has_the_same_best(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            main(["show", str(self.store), "--json"])
        shown_best = json.loads(output.getvalue())["best"]
        reopened = ina.Search.open(self.store, strategy="adaptive")
        views = [self.search, self.search.result(), reopened, ina.load(self.store)]
        numbers = {view.best and view.best.number for view in views}
        numbers |= {
            shown_best and shown_best["number"],
            self.poller.poll_changes("")["summary"]["best_number"],
        }
        assert numbers == {self.find_expected_best()}

    @invariant()
    def check_best_directory_exists(self):
        best = ina.load(self.store).best
        if best and best.number not in self.numbers_without_model:
            assert (best.folder / "model").exists()
        assert all(map(Path.exists, self.protected_files))


TestStoredRun = pytest.mark.slow(StoredRunMachine.TestCase)
TestStoredRun.settings = settings(max_examples=25, stateful_step_count=20, phases=[Phase.generate])
