from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("first_search", 0, 0.1),
        ("ask_and_tell", 90, 90),
        ("custom_observer", 0, 1),
        ("http_objective", 20, 23),
    ],
)
def test_script_finds_its_optimum(programs, name, low, high):
    last_line = programs.run(EXAMPLES_DIRECTORY / f"{name}.py").stdout.splitlines()[-1]
    assert low <= float(last_line.split()[1]) <= high


@pytest.mark.slow
def test_housing_pareto_front_trades_error_for_latency(programs):
    lines = programs.run(EXAMPLES_DIRECTORY / "error_against_latency.py", 7).stdout.splitlines()[1:]
    errors, latencies = ([float(line.split()[index]) for line in lines] for index in (0, 1))
    assert (errors, latencies) == (sorted(errors), sorted(latencies, reverse=True))
    assert len(errors) > 1 and errors[0] < 25_000


def test_prompt_pipeline_is_accurate_and_satisfies_its_latency_constraint(programs):
    lines = programs.run(EXAMPLES_DIRECTORY / "prompt_pipeline.py").stdout.splitlines()[1:]
    latency, accuracy, highest_score = (float(line.split()[1]) for line in lines)
    assert latency <= 800
    assert 0.7 < accuracy < highest_score
