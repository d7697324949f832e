"""The example's command line: loads the data, runs the search and writes the output files."""

import argparse
import json
import time
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.model_selection import train_test_split

import ina_async as ina
from ina_async.html_report import write_report
from ina_async.text import escape_control_characters

from . import published, tuning
from .dataset import AMES, Dataset, load_dataset, load_unlabelled_rows
from .target import Task, get_classes

DEFAULT_TRIAL_COUNT = 16


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ina_async.examples.housing",
        description="Tune LightGBM on the Ames house prices, or on your own table.",
    )
    add_option = parser.add_argument
    add_option(
        "--trials",
        type=int,
        help=f"total trial count (default: {DEFAULT_TRIAL_COUNT}, unless --seconds or --published)",
    )
    add_option("--seconds", type=float, help="time limit; makes the run non-reproducible")
    add_option(
        "--workers", type=int, help="parallel trials (default: one per core; 1 with --published)"
    )
    add_option("--seed", type=int, default=0, help="seed of the search and the split (default: 0)")
    add_option("--strategy", help="guided (default), adaptive or classic")
    add_option("--data", type=Path, default=AMES, metavar="FILE", help="a delimited table in UTF-8")
    add_option("--target", metavar="COLUMN", help="column to predict (default: the sale price)")
    add_option(
        "--task",
        type=Task,
        choices=list(Task),
        help="whether the target is a quantity or a class (default: detected)",
    )
    add_option(
        "--categorical",
        action="append",
        default=[],
        metavar="COLUMN",
        help="treat this column as categorical; may be repeated",
    )
    add_option(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="decimal mark, '.' or ',', if the file is ambiguous",
    )
    add_option(
        "--predict", type=Path, metavar="FILE", help="write a Kaggle submission for these rows"
    )
    add_option(
        "--out", type=Path, metavar="DIR", help="output directory; reuse one to resume its run"
    )
    add_option(
        "--published", action="store_true", help="run the original post's experiment until stopped"
    )
    options = parser.parse_args(argv)
    if not 0 <= options.seed < 2**32:
        parser.error(f"--seed {options.seed}: expected an integer from 0 to {2**32 - 1}")
    if options.published and options.strategy:
        parser.error("--published has its own strategy; remove --strategy")
    return options


def main(argv: list[str] | None = None) -> int:
    options = parse_arguments(argv)
    dataset = load_dataset(
        options.data, options.target, options.categorical, options.decimal, options.task
    )
    unlabelled = options.predict and load_unlabelled_rows(options.predict, dataset, options.decimal)
    print(f"Data: {escape_control_characters(dataset.format_summary())}", flush=True)
    if options.published:
        dataset = replace(dataset, features=published.impute_missing_values(dataset.features))
        unlabelled = unlabelled and (published.impute_missing_values(unlabelled[0]), unlabelled[1])
    split = train_test_split(
        dataset.features, dataset.target, test_size=0.25, random_state=options.seed
    )
    output_directory = options.out or Path(
        f"housing-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    )
    engine = build_engine(options, dataset, split, output_directory)
    result, was_interrupted = run_search(engine, output_directory)
    if result.best is None:
        print("No trial finished.")
        return 130 if was_interrupted else 1
    print(
        f"Best parameters (trial {result.best.number}, validation error {result.best.score:,.6g}):"
    )
    for name, value in result.best.params.items():
        print(f"  {name} = {value!r}", flush=True)
    params_text = json.dumps(result.best.params, indent=2)
    (output_directory / "best_params.json").write_text(f"{params_text}\n", encoding="utf-8")
    if not options.published:
        compare_with_default(result.best.params, split)
    print("Writing the report...", flush=True)
    write_report(result, output_directory / "report.html")
    # A --published model can take minutes to fit, so after Ctrl-C it is fitted only for --predict.
    if unlabelled or not (options.published and was_interrupted):
        print("Training the final model on all rows...", flush=True)
        save_model(result.best.params, dataset, unlabelled, output_directory)
    file_names = sorted(path.name for path in output_directory.iterdir())
    print(f"Saved in {output_directory.resolve()}: {', '.join(file_names)}")
    return 0


def build_engine(
    options: argparse.Namespace, dataset: Dataset, split: list[Any], output_directory: Path
) -> ina.Engine:
    observers: list[ina.Observer] = [ina.CsvLog(output_directory / "trials.csv"), ina.Progress()]
    trials, workers = options.trials, options.workers
    if options.published:
        objective, space = partial(published.compute_validation_error, split), published.SPACE
        observers.append(ina.CsvLog(output_directory / "values.csv", improvements_only=True))
    else:
        train_features, _, train_target, _ = split
        objective = partial(tuning.compute_cross_validation_error, train_features, train_target)
        space = tuning.build_search_space(train_features.shape[1], dataset.target)
        trials = DEFAULT_TRIAL_COUNT if trials is None and options.seconds is None else trials
    strategy = published.PublishedStrategy() if options.published else options.strategy or "guided"
    task_suffix = f", {Task.CLASSIFICATION}" if get_classes(dataset.target) else ""
    return ina.Engine(
        objective,
        space,
        trials=trials,
        seconds=options.seconds,
        workers=(1 if options.published else -1) if workers is None else workers,
        strategy=strategy,
        seed=options.seed,
        reproducible=options.seconds is None,
        prune=False if options.published else ina.Pruner(by_fold=True),
        store=output_directory / "run.db",
        version=f"data {dataset.compute_digest()}, split {options.seed}{task_suffix}",
        observers=observers,
    )


def run_search(engine: ina.Engine, output_directory: Path) -> tuple[ina.Result, bool]:
    """Return the result, and whether Ctrl-C interrupted the search."""
    print(
        f"Searching; Ctrl-C stops with the best trial so far. Output directory: {output_directory}",
        flush=True,
    )
    try:
        return engine.run_sync(), False
    except KeyboardInterrupt:
        print(f"\nStopped. To resume, run the same command with --out {output_directory}")
        return engine.snapshot(), True
    except ina.AnotherRun as error:
        raise ina.InaError(
            f"{output_directory} contains a run with a different dataset, split (--seed), "
            f"task or experiment: {error.changes[-1]}. Pass a different directory to --out."
        ) from None


def compare_with_default(params: dict[str, Any], split: list[Any]) -> None:
    """Print the test error of LightGBM with its default parameters and with `params`."""
    train_features, test_features, train_target, test_target = split
    classes = get_classes(test_target)
    metric_name = "Log loss" if classes else "Mean absolute error"
    print(f"{metric_name} on {len(test_target)} held-out rows:", flush=True)
    row_errors = []
    for name, model_params in (("default", {}), ("tuned", params)):
        model = tuning.train_model(model_params, train_features, train_target)
        row_errors.append(tuning.compute_row_errors(model, test_features, test_target))
        line = f"  {name + ' LightGBM':<18}{row_errors[-1].mean():,.6g}"
        if classes:
            is_correct = tuning.predict_target(model, test_features, classes) == test_target
            line += f", accuracy {is_correct.mean():.1%}"
        print(line, flush=True)
    default_errors, tuned_errors = row_errors
    if default_errors.any():
        gain = 1 - tuned_errors.mean() / default_errors.mean()
        low, high = tuning.compute_gain_interval(default_errors, tuned_errors)
        interval = f"{tuning.CONFIDENCE_LEVEL:.0%} interval: {low:.1%} to {high:.1%}"
        print(f"Gain over the default: {gain:.1%} ({interval})", flush=True)


def save_model(
    params: dict[str, Any], dataset: Dataset, unlabelled: Any, output_directory: Path
) -> None:
    """Train on every row and write model.txt, and submission.csv if there are `unlabelled` rows."""
    model = tuning.train_model(params, dataset.features, dataset.target)
    (output_directory / "model.txt").write_text(model.model_to_string(), encoding="utf-8")
    if unlabelled:
        features, ids = unlabelled
        header = [ina.escape_formula(name) for name in (ids.name, dataset.target.name)]
        labels = [_escape_label(label) for label in get_classes(dataset.target)]
        predictions = tuning.predict_target(model, features, labels)
        rows = zip(ids.map(ina.escape_formula), predictions, strict=True)
        pd.DataFrame(rows, columns=header).to_csv(output_directory / "submission.csv", index=False)


def _escape_label(label: str) -> str:
    """Escape a formula, but not a class code such as -1, which a spreadsheet reads as a number."""
    return str(ina.escape_formula(label)) if pd.isna(pd.to_numeric(label, "coerce")) else label
