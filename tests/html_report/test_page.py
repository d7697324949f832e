"""The report in Chromium, as a file and in a notebook's iframe."""

import ast
import json
import math
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

import ina_async as ina
from ina_async.html_report import write_report

INJECTION_TEXT = "</script><img src=x onerror=alert(1)><b>$a^{$</b> %{x} 水"
LONG_NAME = "encoder_attention_dropout_probability_layer_1"
MODEL_NAMES = [
    *(f"sentence-transformers/paraphrase-multilingual-v{version}" for version in range(14)),
    INJECTION_TEXT,
]
EDGE_CASE_SPACE = {
    "rate": ina.Float(1e-5, 1, log=True),
    LONG_NAME: ina.Float(0, 1),
    "model": ina.Choice(MODEL_NAMES),
    INJECTION_TEXT: ina.Choice([1, 1.0, "1", None, (2, 3)]),
    "seed": ina.Int(2**60, 2**60 + 2**40, when={INJECTION_TEXT: None}),
}
UNIT_SPACE = {"x": ina.Float(0, 1)}


async def evaluate_edge_cases(params):
    """Produce failures, two outliers, learning curves, and metrics with markup and NaN."""
    number = ina.current_trial().number
    if number % 10 == 9:
        raise ValueError(f"{number * 1.5} MiB {INJECTION_TEXT}\nthe second line")
    score = 0.9 + params[LONG_NAME] / 20 - (math.log10(params["rate"]) + 3) ** 2 / 1000
    if number in (12, 25):
        return 0.01
    for step in range(6):
        ina.report(score - 0.1 / (1 + step), step)
    return {"score": score, INJECTION_TEXT: INJECTION_TEXT, "size": number, "undefined": math.nan}


@pytest.fixture(scope="module")
def result():
    return ina.Engine(
        evaluate_edge_cases, EDGE_CASE_SPACE, trials=60, seed=0, direction="maximize", prune=True
    ).run_sync()


def open_report(page, result):
    write_report(result, "out/report.html")
    page.goto(Path("out/report.html").resolve().as_uri())
    expect(page.locator("main")).to_be_visible()


def wait_for_chart(page, container_id, caption=""):
    chart = page.locator(f"#{container_id} figure").filter(has_text=caption).first.locator("> div")
    chart.scroll_into_view_if_needed()
    expect(chart.locator(".cartesianlayer")).to_be_attached()
    return chart


def get_axis_range(chart, axis):
    return chart.evaluate(f"chart => chart.layout.{axis}axis.range")


def copy_and_paste(page, copy_button):
    copy_button.click()
    page.evaluate("document.querySelector('dialog')?.close()")
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").last.press("ControlOrMeta+V")
    return page.locator("textarea").last.input_value()


@pytest.mark.slow
def test_report_fits_a_narrow_screen_and_escapes_user_text(page, result):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    open_report(page, result)
    expect(page.locator("h1")).to_contain_text(f"in trial {result.best.number}")
    expect(page.locator("#bound-warning")).to_contain_text(f"{LONG_NAME} (high end, 1)")
    expect(page.locator("#importances th").first).to_have_text(LONG_NAME)
    failure_groups = page.locator("#failure-groups summary")
    expect(failure_groups).to_have_count(1)
    expect(failure_groups).to_contain_text(f"failed: ValueError: 13.5 MiB {INJECTION_TEXT}")
    expect(page.locator("#parameters")).to_contain_text(f"only when {INJECTION_TEXT} is None")

    rate_chart = wait_for_chart(page, "parameters", "rate")
    log_low, log_high = get_axis_range(rate_chart, "x")
    assert log_low < -5 and log_high > 0
    assert get_axis_range(rate_chart, "y")[0] > 0.8
    assert set(rate_chart.evaluate("chart => chart.data.at(-1).customdata")) >= {9, 19, 59}
    model_chart = wait_for_chart(page, "parameters", "15 choices")
    assert model_chart.locator(".ytick").all_text_contents() == MODEL_NAMES
    assert wait_for_chart(page, "curves").locator(".js-line").count() > 30
    assert wait_for_chart(page, "timeline").locator(".bars .point").count() == 60
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("img, b").count() == 0 and len(request_urls) == 1


@pytest.mark.slow
def test_table_rows_and_markers_open_a_dialog_with_exact_values(page, result):
    open_report(page, result)
    first_row, table_status = page.locator("#table tbody tr").first, page.locator("#table-status")
    expect(first_row.locator("td").nth(2)).to_have_text(repr(result.best.score))
    page.locator("#filter").fill("SECOND line, trial > 20")
    expect(table_status).to_have_text("1 to 4 of 4 trials")
    for _ in range(2):
        page.locator("#table th button").first.click()
    first_row.click()
    expect(page.locator("dialog pre").last).to_have_text(result.trials[59].error)
    page.locator("#close-dialog").click()

    tuple_count = sum(trial.params[INJECTION_TEXT] == (2, 3) for trial in result.trials)
    page.locator("#filter").fill('(2, 3), horizon != "none"')
    expect(table_status).to_contain_text(f"of {tuple_count} trial")
    page.locator("#filter").fill("rat < 1")
    expect(table_status).to_contain_text("no column is named rat")

    trial = next(trial for trial in result.trials if "seed" in trial.params)
    page.locator("#filter").fill(f"trial = {trial.number}")
    first_row.click()
    copied_text = copy_and_paste(page, page.locator("#copy-trial"))
    assert repr(ast.literal_eval(copied_text)) == repr(trial.params)

    wait_for_chart(page, "progress").locator(".xy .points .point").nth(1).click(force=True)
    expect(page.locator("#trial-title")).to_have_text("Trial 1")


@pytest.mark.slow
def test_report_shows_pareto_front_infeasible_trials_and_noisy_estimate(page):
    async def objective(params):
        x = params["x"]
        return {"error": 1.234567 + x / 1e6, "time": 1 - x, "size": x}

    goal_options = {
        "direction": {"error": "minimize", "time": "minimize"},
        "require": {"size": ina.AtMost(0.6)},
    }
    result = ina.Engine(objective, UNIT_SPACE, trials=20, seed=0, **goal_options).run_sync()
    open_report(page, result)
    expect(page.locator("h1")).to_contain_text(f"{len(result.front)} trials on the front")
    expect(page.locator("#state")).to_contain_text(re.compile("infeasible.*size ≤ 0.6"))
    front_chart = wait_for_chart(page, "front")
    circled_numbers = front_chart.evaluate("chart => chart.data[1].customdata")
    assert circled_numbers == [trial.number for trial in result.front]
    tick_labels = front_chart.locator(".xtick").all_text_contents()
    assert len(set(tick_labels)) == len(tick_labels) > 2
    page.locator("#objective").select_option("time")
    expect(page.locator("#importances-note")).to_contain_text("in time")

    async def return_noise(params):
        return math.sin(ina.current_trial().number ** 2)

    noisy_result = ina.Engine(return_noise, UNIT_SPACE, trials=40, seed=0, noisy=True).run_sync()
    open_report(page, noisy_result)
    expect(page.locator("h1")).to_contain_text("±")
    expect(page.locator("#importances-note")).to_contain_text("cannot be estimated")


@pytest.mark.slow
def test_report_renders_with_one_or_zero_trials(page):
    for score, headline in [(0, "Best score 0, in trial 0"), (None, "No trial has a score")]:
        search = ina.Search(UNIT_SPACE)
        search.tell(search.ask(), score)
        open_report(page, search.result())
        expect(page.locator("h1")).to_have_text(headline)
        assert wait_for_chart(page, "parameters").locator(".point").count() > 0
    open_report(page, ina.Search(UNIT_SPACE).result())
    expect(page.locator("#state")).to_contain_text("0 trials")


@pytest.mark.slow
def test_long_run_is_downsampled_in_charts_but_not_in_table(page):
    async def objective(params):
        return {"score": params["x"], "undefined": math.nan}

    template = ina.Engine(objective, UNIT_SPACE, trials=1).run_sync()
    trials = [
        replace(template.best, number=number, params={"x": number / 5000}, score=1 + number / 5000)
        for number in range(5000)
    ]
    trials[777] = replace(trials[777], status=ina.Status.FAILED, score=None, error="rare")
    trials[778] = replace(trials[778], params={"x": 9.0, "removed": 1}, feasible=False)
    open_report(page, replace(template, trials=trials))
    expect(page.locator("#downsampling-note")).to_contain_text("of 5,000 trials")
    expect(page.locator("#table-status")).to_contain_text("of 5,000 trials")
    chart = wait_for_chart(page, "parameters")
    drawn_numbers = chart.evaluate("chart => chart.data.flatMap(trace => trace.customdata)")
    assert len(drawn_numbers) < 2000
    assert {0, 777} <= set(drawn_numbers) and 778 not in drawn_numbers


@pytest.mark.slow
def test_notebook_shows_report_in_iframe(page, result):
    page.set_content(result._repr_html_())
    expect(page.locator("small")).to_contain_text(f"best is trial {result.best.number}")
    iframe = page.frame_locator("iframe")
    expect(iframe.locator("h1")).to_contain_text(f"in trial {result.best.number}")
    copied_text = copy_and_paste(page, iframe.locator("#copy-best"))
    assert ast.literal_eval(copied_text) == result.best.params


def test_notebook_falls_back_to_text_without_report_extra(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert result._repr_html_() is None
    with pytest.raises(ina.InaError, match="report extra"):
        result.plot()


def test_result_with_edge_cases_round_trips_through_json(result):
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert data == result.to_dict()
    assert (data["reason"], data["best"], len(data["trials"])) == ("trials", data["front"][0], 60)
