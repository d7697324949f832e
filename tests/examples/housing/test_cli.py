import json
import os
import re
import signal
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import ina_async as ina
from ina_async.examples.housing.cli import main
from ina_async.examples.housing.dataset import AMES

MODULE_ARGUMENTS = ("-m", "ina_async.examples.housing")
CLEAN_CSV_PATH = Path(__file__).with_name("clean.csv")


@pytest.mark.slow
def test_default_run_writes_output_files_and_resumes(capsys):
    assert main(["--trials", "2", "--out", "out"]) == 0
    stdout = capsys.readouterr().out
    assert "2930 rows" in stdout and "default LightGBM" in stdout and "tuned LightGBM" in stdout
    gain_match = re.search(r"Gain over the default: (.+)% \(95% interval: (.+)% to (.+)%", stdout)
    gain, low, high = map(float, gain_match.groups())
    assert low < gain < high
    expected_names = ["best_params.json", "model.txt", "report.html", "run.db", "trials.csv"]
    assert sorted(os.listdir("out")) == expected_names
    best_params = json.loads(Path("out/best_params.json").read_text())
    assert best_params == ina.load("out/run.db").best.params
    assert lightgbm.Booster(model_file="out/model.txt").num_feature() == 73
    assert "[num_threads: 1]" in Path("out/model.txt").read_text()
    assert "Training the final model" in stdout
    first_trials = ina.load("out/run.db").trials
    assert main(["--trials", "3", "--out", "out"]) == 0
    assert ina.load("out/run.db").trials[:2] == first_trials
    assert len(pd.read_csv("out/trials.csv")) == 3
    for changed_arguments in (["--seed", "1"], ["--data", str(CLEAN_CSV_PATH)]):
        with pytest.raises(ina.InaError, match="different dataset, split"):
            main(["--out", "out", *changed_arguments])


@pytest.mark.slow
def test_predict_writes_a_kaggle_submission():
    table = pd.read_csv(AMES).rename(columns=lambda name: name.replace("_", " "))
    table.insert(0, "Id", range(1, 2931))
    table[:400].to_csv("train.txt", sep="\t", index=False)
    table[400:500].drop(columns="Sale Price").to_csv("test.csv", index=False)
    assert main(["--trials", "1", "--data", "train.txt", "--predict", "test.csv"]) == 0
    (output_directory,) = Path().glob("housing-*")
    submission = pd.read_csv(output_directory / "submission.csv")
    assert list(submission) == ["Id", "Sale Price"]
    assert list(submission["Id"]) == list(range(401, 501))
    assert np.corrcoef(submission["Sale Price"], table["Sale Price"][400:500])[0, 1] > 0.8
    assert "Id" not in lightgbm.Booster(model_file=output_directory / "model.txt").feature_name()


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[-1, 1], ["high", "low", "middle"]])
def test_categorical_target_is_tuned_as_a_classification(labels, capsys):
    class_indices = np.arange(200) % len(labels)
    table = pd.DataFrame({"signal": class_indices, "kind": np.array(labels)[class_indices]})
    table.to_csv("data.csv", index=False)
    options = ["--data", "data.csv", "--predict", "data.csv", "--target", "kind", "--out", "out"]
    assert main([*options, "--trials", "1", "--workers", "1"]) == 0
    stdout = capsys.readouterr().out
    assert "Log loss on 50 held-out rows" in stdout and stdout.count("accuracy 100.0%") == 2
    assert pd.read_csv("out/submission.csv")["kind"].equals(table["kind"])


@pytest.mark.slow
def test_published_runs_until_ctrl_c(programs):
    seed = 34  # With this seed, the first trial has few trees and finishes quickly.
    process = programs.start(
        *MODULE_ARGUMENTS, "--published", "--seed", seed, "--data", CLEAN_CSV_PATH, "--out", "out"
    )
    assert "best" in process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)
    stdout, stderr = process.communicate()
    assert process.returncode == 0
    assert "boosting_type = 'dart'" in stdout
    assert "Traceback" not in stderr
    assert pd.read_csv("out/values.csv")["score"].iloc[-1] == pytest.approx(
        ina.load("out/run.db").best.score
    )


def test_missing_extra_prints_a_one_line_install_hint(programs):
    script = "import runpy, sys; sys.modules['lightgbm'] = None; "
    script += f"runpy.run_module({MODULE_ARGUMENTS[1]!r}, run_name='__main__')"
    (line,) = programs.run("-c", script, code=1).stderr.splitlines()
    assert 'pip install ".[housing]"' in line
