"""Soak test, separate from the pytest suite: `python tests/soak.py [KILL_COUNT]`.

It repeatedly kills and resumes an `Engine` whose trials crash and hang. It checks that no trial is
lost or duplicated, that no process is orphaned, and that the trials and their attempt counts equal
those of an uninterrupted run. It then kills processes that ask and tell on a shared store.
"""

import csv
import ctypes
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

import ina_async as ina

#: An environment variable that marks every descendant process.
MARKER_VARIABLE = f"INA_SOAK_{os.getpid()}"
SPACE = {name: ina.Float(0, 1) for name in "abc"}
ASK_AND_TELL_PROCESS_COUNT = 8


def append_line(file_name, line):
    with open(file_name, "a") as file:
        file.write(f"{line}\n")


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []


def compute_loss(params):
    return sum((value - 0.3) ** 2 + 7 * value % 1 / 20 for value in params.values())


def objective(params):
    trial = ina.current_trial()
    number = trial.number
    if number > 10**6:  # The re-evaluation of the best trial on resume.
        return compute_loss(params)
    append_line("calls", number)
    (trial.folder / "checkpoint").touch()
    if number % 13 == 3 and trial.attempt == 1:
        raise ConnectionError("429")
    time.sleep(random.uniform(0, 0.05))
    if number % 17 in (5, 11):
        subprocess.Popen(["sleep", "600"], start_new_session=number % 2)
    if number % 34 == 5:
        ctypes.PyDLL(None).sleep(600)  # Hangs without releasing the GIL.
    if number % 17 == 11:
        ctypes.string_at(0)  # Segmentation fault.
    if number % 34 == 22:
        sys.exit(1)
    return compute_loss(params)


def log_published_result(event):
    if isinstance(event, ina.Evaluated) and event.trial.status.is_finished:
        append_line("published", f"{event.trial.number} {event.trial.started_at}")


async def run_engine(trial_limit, cancel_after_seconds):
    options = {"workers": 3, "seed": 0, "reproducible": True, "trial_timeout": 0.5}
    # Most resumes pass `version` to skip the re-evaluation, so that most kills interrupt trials.
    options |= {"retries": 1, "keep": 3, "version": random.choice([None, "1", "1", "1"])}
    options |= {"store": "run.db", "observers": ["csv", log_published_result]}
    engine = ina.Engine(objective, SPACE, trials=trial_limit, **options)
    with anyio.move_on_after(cancel_after_seconds):
        await engine.run()


def run_ask_and_tell_loop():
    search = ina.Search(SPACE, store="search.db")
    while True:
        trial = search.ask()
        append_line("asked", trial.number)
        search.tell(trial, compute_loss(trial.params))
        append_line("completed", trial.number)
        time.sleep(0.1)


def start_process(directory, trial_limit=0, cancel_after_seconds="inf", mode="engine"):
    """Start this script in `directory`. `mode` is "engine" or "ask-and-tell"."""
    script = Path(__file__).resolve()
    command = [sys.executable, script, mode, str(trial_limit), str(cancel_after_seconds)]
    (temporary_directory := directory / "tmp").mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        MARKER_VARIABLE: "1",
        "PYTHONFAULTHANDLER": "0",
        "TMPDIR": str(temporary_directory),
    }
    with (directory / "stderr").open("a") as stderr:
        return subprocess.Popen(command, cwd=directory, env=environment, stderr=stderr)


def find_orphans():
    orphans = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if MARKER_VARIABLE in process.environ():
                orphans.append(process)
    return orphans


def load_finished_trials(directory):
    """Return the finished trials by number, or none if the store has no run yet."""
    try:
        trials = ina.load(directory / "run.db").trials
    except ina.StoreError as error:
        assert "no stored run" in str(error) or "no run yet" in str(error), error
        return {}
    return {trial.number: trial for trial in trials if trial.status.is_finished}


def run_and_interrupt(directory, signal_number):
    """Resume the run, and end it at a random time: by a signal, or if that is None, by anyio."""
    trials_before = load_finished_trials(directory)
    call_count_before = len(read_lines(directory / "calls"))
    delay = random.uniform(0.05, 4)
    process = start_process(directory, 10**6, delay if signal_number is None else "inf")
    if signal_number:
        time.sleep(delay)
        process.send_signal(signal_number)
    assert process.wait() == -(signal_number or 0), read_lines(directory / "stderr")[-20:]
    deadline = time.monotonic() + 2
    while orphans := find_orphans():
        assert time.monotonic() < deadline, f"orphans: {[orphan.cmdline() for orphan in orphans]}"
        time.sleep(0.05)
    trials_after = load_finished_trials(directory)
    for number, trial in trials_before.items():
        assert trials_after.get(number) == trial, f"trial {number} was lost"
    called_numbers = set(map(int, read_lines(directory / "calls")[call_count_before:]))
    assert not called_numbers & set(trials_before), "a finished trial ran again"
    published = read_lines(directory / "published")
    assert len(published) == len(set(published)), "a result was published twice"
    stored = {f"{trial.number} {trial.started_at}" for trial in trials_after.values()}
    assert set(published) <= stored, "a published result was not stored"
    assert not list((directory / "tmp").iterdir()), "temporary files were not removed"


def summarize_trials(directory):
    trials = load_finished_trials(directory).values()
    return [(trial.params, trial.status, trial.score, trial.attempts) for trial in trials]


def run_engine_soak(root_directory, kill_count):
    directory, reference_directory = root_directory / "interrupted", root_directory / "reference"
    signal_numbers = [signal.SIGKILL] * kill_count + [None, signal.SIGTERM] * (kill_count // 10)
    for signal_number in random.sample(signal_numbers, len(signal_numbers)):
        run_and_interrupt(directory, signal_number)
    trial_count = len(ina.load(directory / "run.db").trials) + 20
    assert start_process(directory, trial_count).wait() == 0
    assert start_process(reference_directory, trial_count).wait() == 0
    actual, expected = summarize_trials(directory), summarize_trials(reference_directory)
    assert len(actual) == trial_count
    assert actual == expected, "the trials differ from those of an uninterrupted run"
    top_directories = {trial.folder for trial in ina.load(directory / "run.db").top(3)}
    retained_directories = set((directory / "run-trials").resolve().iterdir())
    assert retained_directories == top_directories, "keep=3 retained the wrong directories"
    with (directory / "trials.csv").open(newline="") as file:
        csv_numbers = sorted(int(row["number"]) for row in csv.DictReader(file))
    assert csv_numbers == list(range(trial_count))
    print(
        f"{kill_count} kills and {len(signal_numbers) - kill_count} other interruptions; "
        f"{trial_count} trials, none lost or duplicated; no orphan process"
    )


def run_ask_and_tell_soak(directory, kill_count):
    processes = [
        start_process(directory, mode="ask-and-tell") for _ in range(ASK_AND_TELL_PROCESS_COUNT)
    ]
    try:
        for _ in range(kill_count):
            time.sleep(random.uniform(0, 1))
            process = processes.pop(random.randrange(ASK_AND_TELL_PROCESS_COUNT))
            process.kill()
            assert process.wait() == -signal.SIGKILL, read_lines(directory / "stderr")[-20:]
            processes.append(start_process(directory, mode="ask-and-tell"))
    finally:
        for process in processes:
            process.kill()
            process.wait()
    trials = ina.load(directory / "search.db").trials
    asked_numbers = read_lines(directory / "asked")
    assert len(asked_numbers) == len(set(asked_numbers)), "a trial number was assigned twice"
    points = {tuple(trial.params.values()) for trial in trials}
    assert len(points) == len(trials), "a point was proposed twice"
    completed_trials = [trials[int(number)] for number in read_lines(directory / "completed")]
    assert completed_trials
    for trial in completed_trials:
        assert trial.score == compute_loss(trial.params), f"trial {trial.number} lost its result"
    print(
        f"{kill_count} kills among {ASK_AND_TELL_PROCESS_COUNT} ask-and-tell processes; "
        f"{len(completed_trials)} results, none lost or duplicated"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["engine"]:
        anyio.run(run_engine, int(sys.argv[2]), float(sys.argv[3]))
    elif sys.argv[1:2] == ["ask-and-tell"]:
        run_ask_and_tell_loop()
    else:
        with tempfile.TemporaryDirectory() as root_directory:
            kill_count = int(sys.argv[1]) if sys.argv[1:] else 100
            run_engine_soak(Path(root_directory), kill_count)
            run_ask_and_tell_soak(Path(root_directory, "ask-and-tell"), kill_count)
