import threading
import traceback
from dataclasses import dataclass

import pytest

import ina_async as ina
from ina_async.observers.mirror import session, writer
from ina_async.testing import Recorder

SPACE = {"x": ina.Float(0, 1)}


def skip_hook(trial):
    pass


class ListMirror(ina.Mirror):
    """Appends trial numbers to `records`. The hooks around each write may raise or block."""

    def __init__(self, records, before_write=skip_hook, after_write=skip_hook, **options):
        super().__init__(**options)
        self.records, self.before_write, self.after_write = records, before_write, after_write

    def connect(self, started):
        self.existing_records = set(self.records)

    def holds(self, trial):
        return trial.number in self.existing_records

    def write(self, trial):
        self.before_write(trial)
        self.records.append(trial.number)
        self.after_write(trial)

    def finish(self, finished):
        self.records.append("end")


async def objective(params):
    return params["x"]


def run_engine(trial_count, *observers, **options):
    engine = ina.Engine(
        objective, SPACE, trials=trial_count, strategy="classic", observers=observers, **options
    )
    return engine.run_sync()


def make_failing_hook(error, trial_numbers):
    def raise_error(trial):
        if trial.number in trial_numbers:
            raise error

    return raise_error


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(writer, "MIN_BACKOFF_SECONDS", 0.01)


def test_resume_writes_only_missing_trials():
    records = []
    run_engine(2, ListMirror(records), store="run.db")
    run_engine(4, store="run.db")
    run_engine(5, ListMirror(records), store="run.db")
    assert records == [0, 1, "end", 2, 3, 4, "end"]


def test_write_with_lost_response_is_not_repeated():
    records = []
    reset_connection = make_failing_hook(ConnectionResetError(), {1, 2})
    result = run_engine(4, ListMirror(records, after_write=reset_connection))
    assert (records, result.observer_failures) == ([0, 1, 2, 3, "end"], [])


def test_blocked_destination_does_not_block_trials():
    records, run_finished = [], threading.Event()

    def notify_on_finish(event):
        if isinstance(event, ina.Finished):
            run_finished.set()

    blocked_mirror = ListMirror(records, before_write=lambda trial: run_finished.wait())
    result = run_engine(50, blocked_mirror, notify_on_finish)
    assert (records, result.observer_failures) == ([*range(50), "end"], [])


def test_rejected_trial_is_reported_and_others_are_written():
    records = []
    reject_trial = make_failing_hook(ValueError("too wide"), {1})
    with pytest.warns(ina.ObserverWarning, match="too wide"):
        result = run_engine(4, ListMirror(records, before_write=reject_trial))
    assert records == [0, 2, 3, "end"]
    assert "did not write 1 trials, [1]" in result.observer_failures[0].error


def test_trial_that_always_times_out_does_not_block_others():
    records = []
    observer = ListMirror(records, before_write=make_failing_hook(TimeoutError(), {1}), patience=1)
    with pytest.warns(ina.ObserverWarning, match=r"did not write 1 trials, \[1\]"):
        run_engine(4, observer)
    assert sorted(records) == [0, 2, 3]
    assert [trial.number for trial in observer.flush()] == [1]


@pytest.mark.filterwarnings("ignore:ListMirror cannot write at the moment")
def test_resume_waits_for_background_writer_of_previous_call(monkeypatch):
    monkeypatch.setattr(session, "STALL_WARNING_SECONDS", 0.1)
    monkeypatch.setattr(session, "CONNECT_TIMEOUT_SECONDS", 0.1)
    records, recovered = [], threading.Event()
    first_mirror = ListMirror(records, before_write=lambda trial: recovered.wait())
    second_mirror = ListMirror(records)
    for trial_count, observer in [(2, first_mirror), (3, second_mirror)]:
        with pytest.warns(ina.ObserverWarning, match=f"yet to write {trial_count} trials"):
            assert run_engine(trial_count, observer, store="run.db").observer_failures == []
    recovered.set()
    assert (second_mirror.flush(), records) == ([], [0, 1, "end", 2, "end"])


BLOCKED_MIRROR_PROGRAM = """
    import atexit, sys, threading
    import ina_async as ina

    ina.observers.mirror.session.STALL_WARNING_SECONDS = 0.1
    recovered = threading.Event()

    class BlockedMirror(ina.Mirror):
        def connect(self, started): pass
        def holds(self, trial): return False
        def write(self, trial):
            recovered.wait()
            print(trial.number, flush=True)

    async def objective(params):
        return 0

    observers = [BlockedMirror(patience=2)]
    ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=3, observers=observers).run_sync()
    if sys.argv[1] == "recovers":
        atexit.register(recovered.set)
"""


def test_interpreter_exit_flushes_queue_or_reports_unwritten_trials(programs):
    program = programs.write(BLOCKED_MIRROR_PROGRAM)
    assert programs.run(program, "recovers").stdout.split() == ["0", "1", "2"]
    assert "did not write 3 trials, [0, 1, 2]" in programs.run(program, "stays down").stderr


@pytest.mark.parametrize("is_frozen", [False, True])
def test_subclass_need_not_call_base_constructor(is_frozen):
    @dataclass(frozen=is_frozen)
    class DataclassMirror(ina.Mirror):
        numbers: list

        def connect(self, started):
            pass

        def holds(self, trial):
            return False

        def write(self, trial):
            self.numbers.append(trial.number)

    mirror = DataclassMirror([])
    assert mirror.flush() == []
    run_engine(2, mirror)
    assert mirror.numbers == [0, 1]


SECRET_URL = "db://me:hunter/two@host/name"


@pytest.mark.parametrize("error_type", [ValueError, ConnectionError])
def test_secrets_are_masked_in_warnings_and_failures(error_type):
    error = error_type("invalid port 'hunter'")
    error.__cause__ = OSError(f"cannot open {SECRET_URL}")
    mirror = ListMirror([], before_write=make_failing_hook(error, {0}), patience=0.1)
    mirror.url = SECRET_URL
    with pytest.warns(ina.ObserverWarning, match="invalid port") as caught:
        result = run_engine(2, mirror)
    assert "invalid port" in result.observer_failures[0].error
    assert "hunter" not in repr([result.observer_failures, *map(str, caught)])


def test_secrets_are_masked_in_raised_error_and_finished_event():
    class UnreachableMirror(ListMirror):
        def connect(self, started):
            raise RuntimeError("login failed") from OSError(SECRET_URL)

    with pytest.raises(ina.InaError, match="RuntimeError: login failed") as caught:
        run_engine(1, UnreachableMirror([]), recorder := Recorder())
    (finished,) = recorder.of(ina.Finished)
    assert "login failed" in finished.error
    assert "hunter" not in finished.error + "".join(traceback.format_exception(caught.value))
