import pytest

import ina_async as ina
from ina_async.cli.output_parser import ProgramFailed
from ina_async.cli.score_pattern import ScorePatterns

LOSS_PATTERN = r"loss: ([0-9.]+)"
TWO_VALUE_PATTERN = r"loss: (?P<score>[\d.]+) cost: (?P<cost>[\d.]+)"


def extract_values(pattern, output):
    patterns, matches = ScorePatterns([pattern], ina.Goal()), {}
    patterns.update_matches(matches, output)
    return patterns.extract_values(matches)


@pytest.mark.parametrize(
    "value",
    [
        *("nan", "NaN", "-nan", "-nan(ind)", "inf", "-Infinity", "1.#INF", "-1.#IND", "∞"),
        *("None", "N/A", "-0.5", "+2", "-1e-05", "diverged", "--"),
    ],
)
def test_unmatched_last_value_is_not_replaced_by_an_earlier_one(value):
    result = extract_values(LOSS_PATTERN, f"epoch 1 loss: 0.01\nepoch 2 loss: {value}\nsaved")
    assert isinstance(result, ProgramFailed) and f"epoch 2 loss: {value}" in str(result)


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        (LOSS_PATTERN, "loss: 0.01 loss: nan"),
        (LOSS_PATTERN, "loss: 0.01\rloss: nan, lr: 0.1"),
        (r"loss: ([0-9.]*)", "loss: 0.01\nloss: nan"),
        (r"loss: (\d+\.\d+)", "loss: 0.01\nloss: 1e-05"),
        (r"loss: (\d+\.\d+)", "loss: 0.01\nloss: 3"),
        (r"(?<=loss: )[0-9.]+", "loss: 0.01\nloss: nan"),
        (r"tensor\(([\d.]+)\)", "tensor(0.01)\ntensor(nan)"),
        (r"([\d.]+) loss", "0.01 loss\nnan loss"),
        (r"^\d+,([\d.]+)$", "1,0.01\n2,nan"),
        (r"^([\d.]+)$", "0.01\nnan"),
        (r"^([\d.]+)$", "0.01\n-0.5"),
        (r"(?:loss|error): ([\d.]+)", "loss: 0.01\nerror: nan"),
        (r"epoch \d+: ([\d.]+)", "epoch 1: 0.01\nepoch 2: nan"),
        (r"loss:\s+([\d.]+)", "loss:  0.01\nloss:   nan"),
        (LOSS_PATTERN, "loss: 0.0100\nloss:    nan"),
        (LOSS_PATTERN, "loss: 0.0100\nloss:   -0.5"),
        (LOSS_PATTERN, "loss: 0.0100\nloss:    diverged"),
        (r"loss:  (\S+)", "loss:  0.01\nloss:   nan"),
        (r"loss:  (\S+)", "loss:  9.5\nloss: 10.5"),
        (r"loss=([\d.]+),", "loss=0.0100,\nloss=nan   ,"),
        (r"^\d+,([\d.]+)$", "1,0.0100\n2,   nan"),
        (r"(?<=loss: )[0-9.]+", "loss: 0.0100\nloss:    nan"),
        (TWO_VALUE_PATTERN, "loss: 0.01 cost: 1\nloss:  nan cost:  nan"),
        (TWO_VALUE_PATTERN, "loss: 0.01 cost: 1\nloss: nan cost: nan"),
        (TWO_VALUE_PATTERN, "loss: 0.01 cost: 1\nloss: 0.5 cost: inf"),
    ],
)
def test_missed_value_is_found_for_any_form_of_pattern(pattern, output):
    assert "does not match" in str(extract_values(pattern, output))


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        (LOSS_PATTERN, "loss: 1\nloss: nan\nloss: 0.25"),
        (LOSS_PATTERN, "loss: 0.25 grad: nan\nlr: inf\nloss: see the plot\nloss weights: None"),
        (r"val loss: ([\d.]+)", "val loss: 0.25\ntrain loss: nan\ntrain loss: 3"),
        (r"loss: ([\d.]+) \(val\)", "loss: 0.25 (val)\nloss: 0.5 (train)"),
        (r"epoch 10 loss: (\S+)", "epoch 10 loss: 0.25\nepoch 11 loss: 0.5"),
        (r"loss.*?(\d+\.\d+)", "loss at epoch 3: 0.25\nloss was flat for 10 epochs"),
        (r"\d+\.\d+", "loss 0.25 [10/10]\n[INF] done in 12 s\nstatus: done"),
        (r"\d+\.\d+", "0.25 10/10\n2024-01-01 12:00 done"),
        (r"^loss: (\S+)", "loss: 0.25\n  loss: 0.5"),
        (r"top1: ([\d.]+)", "top1: 0.25 top5: nan"),
    ],
)
def test_unrelated_later_values_are_ignored(pattern, output):
    assert extract_values(pattern, output) == {"score": 0.25}


def test_metric_gets_the_missed_value_instead_of_an_earlier_one():
    pattern = r"loss: (?P<score>[\d.]+)|memory: (?P<memory>[\d.]+)"
    values = extract_values(pattern, "memory: 3\nmemory: inf\nloss: 0.25")
    assert values == {"score": 0.25, "memory": float("inf")}


@pytest.mark.parametrize(
    ("pattern", "line_format"),
    [
        (r"loss: (\S+)", "loss: {:6}"),
        (r"loss: (\S+),", "loss: {:<6}, saved"),
        (r"loss=(\S+)", "loss={:6}"),
        (r"epoch \d+ loss: (\S+)", "epoch   9 loss: {:6}"),
        (r"^(\S+)$", "{:6}"),
    ],
)
@pytest.mark.parametrize("values", [[9.5], [10.125, 9.5], [10.125, float("nan")]])
def test_padding_does_not_affect_the_score(pattern, line_format, values):
    output = "\n".join(map(line_format.format, values))
    assert str(extract_values(pattern, output)["score"]) == str(values[-1])
