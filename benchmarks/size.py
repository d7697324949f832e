"""Measure the memory, load time and report of a stored run of 100,000 trials."""

import gc
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

import ina_async as ina
from ina_async.html_report import write_report

from .common import evaluate_no_op_async, make_unit_cube, measure_seconds, print_header, print_row

TRIAL_COUNT = 100_000
#: Headless Chromium otherwise emulates a GPU, and a new profile starts by downloading updates.
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def create_engine(store, trial_count, strategy):
    return ina.Engine(
        evaluate_no_op_async,
        make_unit_cube(8),
        trials=trial_count,
        workers=8,
        strategy=strategy,
        seed=0,
        store=store,
    )


def measure_resident_bytes():
    gc.collect()
    return psutil.Process().memory_info().rss


def print_browser_timings(report_path):
    """Time the page load up to the first chart, and then a sort of the trial table."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        page = browser.new_page(viewport={"width": 1280, "height": 1000})

        def open_report():
            page.goto(report_path.as_uri())
            page.locator("#progress .cartesianlayer").first.wait_for(state="attached")

        print_row("Opening the report in Chromium", f"{measure_seconds(open_report):.1f} s")
        column_header = page.locator("#table th").last
        column_header.scroll_into_view_if_needed()
        print_row("Sorting the report's table", f"{measure_seconds(column_header.click):.1f} s")


def main():
    print_header("Measure", "Value")
    with tempfile.TemporaryDirectory() as directory:
        store = f"{directory}/run.db"
        create_engine(None, 50, "guided").run_sync()  # Exclude lazy imports from the memory figure.
        initial_bytes = measure_resident_bytes()
        # The strategy's memory does not grow with the trial count, so use the faster `adaptive`.
        engine = create_engine(store, TRIAL_COUNT, "adaptive")
        engine.run_sync()
        kilobytes_per_trial = (measure_resident_bytes() - initial_bytes) / TRIAL_COUNT / 1000
        print_row("Memory per trial, with its events", f"{kilobytes_per_trial:.2f} kB")
        del engine

        print_row("`ina.load`", f"{measure_seconds(ina.load, store):.1f} s")
        seconds = measure_seconds(create_engine(store, TRIAL_COUNT + 1, "guided").run_sync)
        print_row("Resuming and running one more trial", f"{seconds:.1f} s")

        small_store, small_trial_count = f"{directory}/small.db", TRIAL_COUNT // 10
        create_engine(small_store, small_trial_count, "adaptive").run_sync()
        script = f"import ina_async; ina_async.Search.open({small_store!r}).ask()"
        seconds = measure_seconds(subprocess.run, [sys.executable, "-c", script], check=True)
        label = f"A new process's first `ask`, on {small_trial_count:,} trials"
        print_row(label, f"{seconds:.2f} s")

        report_path = Path(directory, "report.html")
        seconds = measure_seconds(write_report, ina.load(store), report_path)
        megabytes = report_path.stat().st_size / 1e6
        print_row("Writing the report", f"{seconds:.1f} s, {megabytes:.1f} MB")
        print_browser_timings(report_path)
