import json
import math
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Read when mlflow is imported.

import anyio
import mlflow
import pytest
from ina_async_mlflow import MlflowLog

import ina_async as ina

SPACE = {"x": ina.Float(0, 1), "odd (name)": ina.Choice([(1, 2)])}


async def objective(params):
    assert ina.current_trial().number != 1, "trial 1 fails"
    return {"score": params["x"], "size": 3, "note": "text"}


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """A template to copy, because MLflow takes seconds to create its schema."""
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def tracking_uri(empty_database, tmp_path, monkeypatch):
    tracking_uri = f"sqlite:///{shutil.copy(empty_database, tmp_path)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    return tracking_uri


def run_engine(objective=objective, space=SPACE, trials=1, observers=("mlflow",), **options):
    result = ina.Engine(objective, space, trials=trials, observers=observers, **options).run_sync()
    assert result.observer_failures == []
    return result


def get_first_child(experiment="ina_async"):
    client = mlflow.MlflowClient()
    experiment_id = client.get_experiment_by_name(experiment).experiment_id
    (child,) = client.search_runs([experiment_id], "tags.`ina.trial` = '0'")
    return child


def test_parent_run_has_one_child_per_trial_across_resumes(tracking_uri):
    # The middle call has no observer, so the last must backfill its trials.
    for trial_count, observers in [
        (2, ["mlflow"]),
        (4, []),
        (6, [MlflowLog(tracking_uri=tracking_uri)]),
    ]:
        result = run_engine(trials=trial_count, observers=observers, store="run.db", seed=0)
    client = mlflow.MlflowClient(tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("ina_async").experiment_id])
    (parent,) = (run for run in runs if "ina.run_id" in run.data.tags)
    children = sorted((run for run in runs if run is not parent), key=lambda run: run.info.run_name)
    assert (parent.info.status, parent.data.metrics["score"]) == ("FINISHED", result.best.score)
    assert parent.data.tags["best.x"] == str(result.best.params["x"])
    for child, trial in zip(children, result.trials, strict=True):
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.params == {"x": str(trial.params["x"]), "odd _name_": "(1, 2)"}
        assert child.data.metrics.get("score") == trial.score
    assert (children[0].data.metrics["size"], children[0].data.tags["metric.note"]) == (3, "text")
    assert children[1].info.status == "FAILED"
    assert "trial 1 fails" in children[1].data.tags["ina.error"]
    assert mlflow.active_run() is None
    scores = [trial.score for trial in result.trials if trial.status == "ok"]
    improvements = [
        score for index, score in enumerate(scores) if score == min(scores[: index + 1])
    ]
    history = client.get_metric_history(parent.info.run_id, "best_score")
    assert sorted((point.value for point in history), reverse=True) == improvements


@pytest.mark.parametrize("store", ["database", "files"])
def test_names_and_values_are_logged_losslessly(store, tracking_uri, tmp_path, monkeypatch):
    if store == "files":
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    curve = [n / 7 for n in range(8000)]
    numbers = {"top@1": 1, "top_1": 2, "val/loss": 3, "val": 4, "f1:macro": 5, "../a//b": 6, "": 7}

    async def objective(params):
        ina.report(0.5, step=3)
        return numbers | {"score": 0, "curve": curve, "infinite": math.inf, "id": 2**60 + 1}

    run_engine(
        objective, {"model/depth": ina.Int(2, 2), "prompt": "é" * 7000, "x": ina.Float(0, 1)}
    )
    data = get_first_child().data
    renamed = json.loads(data.tags["ina.renamed"])
    metrics = {renamed.get(key, key): value for key, value in data.metrics.items()}
    assert metrics == numbers | {"score": 0, "ina.report": 0.5}
    assert set(renamed.values()) == {"top@1", "../a//b", ""} | (
        {"val"} if store == "files" else set()
    )
    assert (data.tags["metric.infinite"], data.tags["metric.id"]) == ("inf", str(2**60 + 1))
    assert data.params["model/depth"] == "2"
    assert data.params["prompt"] + data.tags["param.prompt.part2"] == "é" * 7000
    continuation = "".join(data.tags.get(f"metric.curve.part{n}", "") for n in range(2, 99))
    assert json.loads(data.tags["metric.curve"] + continuation) == curve


def test_environment_variables_select_the_experiment(tracking_uri, monkeypatch):
    client = mlflow.MlflowClient()
    experiment_id = client.create_experiment("from_environment")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_id)
    run_engine()
    assert get_first_child("from_environment").info.status == "FINISHED"
    run_engine(observers=[MlflowLog("explicit")])
    assert get_first_child("explicit").info.status == "FINISHED"
    client.delete_experiment(experiment_id)
    with pytest.raises(ina.ConfigError, match="'from_environment' is deleted"):
        run_engine()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another")
    with pytest.raises(ina.ConfigError, match="unset one"):
        run_engine()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "99")
    with pytest.raises(ina.ConfigError, match="MLFLOW_EXPERIMENT_ID=99"):
        run_engine()


class FakeTrackingHandler(BaseHTTPRequestHandler):
    """A fake of the MLflow REST endpoints that the plugin uses.

    While `server.fault` is an HTTP status or "disconnect", every request fails in that way, with
    `server.fault_body` as the body.
    """

    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if fault := self.server.fault:
            self.server.failed_request_count += 1
            if fault != "disconnect":
                self.send_response(fault)
                self.end_headers()
                self.wfile.write(self.server.fault_body.encode())
            return
        response = json.dumps(self.build_response(self.path.partition("?")[0].split("/")[-1], body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(response.encode())

    do_POST = do_GET

    def build_response(self, endpoint, body):
        runs = self.server.runs
        match endpoint:
            case "get-by-name":
                return {"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}}
            case "create":
                run_id = f"run{len(runs)}"
                info = {"run_id": run_id, "status": "RUNNING", "start_time": body["start_time"]}
                runs[run_id] = {"info": info, "data": {"tags": body["tags"]}}
                return {"run": runs[run_id]}
            case "search":
                _, key, _, value, _ = body["filter"].replace("`", "'").split("'")
                tag = {"key": key, "value": value}
                return {"runs": [run for run in runs.values() if tag in run["data"]["tags"]]}
            case "get":
                return {"run": runs["run0"]}
            case "update":
                runs[body["run_id"]]["info"]["status"] = body["status"]
            case "delete":
                runs[body["run_id"]]["data"]["tags"] = []
        return {}

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), FakeTrackingHandler) as server:
        server.runs, server.fault, server.failed_request_count = {}, None, 0
        server.fault_body = "<html>Error</html>"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        # MLflow's own retries would last four minutes.
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "body", "first_faulty_trial"),
    [
        (429, '{"message": "Too Many Requests"}', 0),
        (429, '{"error_code": "BAD_REQUEST"}', 2),
        (502, "<html>Bad Gateway</html>", 2),
        ("disconnect", "", 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (200, "<html>Maintenance</html>", 2),
                (404, "page not found", 2),
                (408, "", 2),
                (500, '{"error_code": "INTERNAL_ERROR"}', 2),
                (502, '{"error_code": {"reason": "upstream"}}', 0),
                (503, "", 2),
                (522, "", 2),
            ]
        ),
    ],
)
def test_outage_neither_blocks_nor_loses_trials(
    server, fault, body, first_faulty_trial, wait_until
):
    server.fault, server.fault_body = None if first_faulty_trial else fault, body

    def simulate_outage(event):
        if isinstance(event, ina.Proposed) and event.trial.number == first_faulty_trial:
            server.fault = fault
        elif isinstance(event, ina.Finished):
            wait_until(lambda: server.failed_request_count > 2)
            server.fault = None

    run_engine(trials=8, strategy="classic", observers=["mlflow", simulate_outage])
    statuses = [
        (int(tag["value"]), run["info"]["status"])
        for run in server.runs.values()
        for tag in run["data"]["tags"]
        if tag["key"] == "ina.trial"
    ]
    assert sorted(statuses) == [(n, "FAILED" if n == 1 else "FINISHED") for n in range(8)]
    assert server.runs["run0"]["info"]["status"] == "FINISHED"


def test_permanent_outage_is_reported_with_unwritten_trials(server):
    server.fault = 429
    with pytest.warns(ina.ObserverWarning, match=r"did not write 3 trials, \[0, 1, 2\].*429"):
        ina.Engine(objective, SPACE, trials=3, observers=[MlflowLog(patience=0.1)]).run_sync()


@pytest.mark.parametrize(
    ("status", "body"), [(401, "401"), (403, '{"message": "403"}'), (404, "404"), (200, "<p>200")]
)
def test_wrong_credentials_or_address_abort_the_run(server, status, body):
    server.fault, server.fault_body = status, body
    with pytest.raises(mlflow.MlflowException, match=str(status)):
        run_engine()


def test_nothing_is_printed(server, capfd):
    run_engine(trials=2)
    assert capfd.readouterr() == ("", "")
    assert [run["info"]["status"] for run in server.runs.values()] == [
        "FINISHED",
        "FINISHED",
        "FAILED",
    ]


def test_password_in_tracking_uri_is_masked(server, monkeypatch, caplog):
    server.fault = "disconnect"
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", f"http://me:hunter two@127.0.0.1:{server.server_port}"
    )
    with pytest.warns(ina.ObserverWarning, match=r"http://\*\*\*@127") as caught:
        result = ina.Engine(
            objective, SPACE, trials=1, observers=[MlflowLog(patience=0.1)]
        ).run_sync()
    assert "hunter" not in repr([result.observer_failures, *map(str, caught), caplog.text])


def test_token_from_environment_is_masked(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter2")
    server.fault, server.fault_body = 401, "hunter2 has expired"
    with pytest.raises(ina.InaError, match=r"401.*\*\*\* has expired"):
        run_engine()


def get_parent_and_children():
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("ina_async").experiment_id])
    by_number = {int(run.data.tags.get("ina.trial", -1)): run.data for run in runs}
    parent, *children = (by_number[number] for number in sorted(by_number))
    return parent, children


def test_constrained_front_and_feasibility_are_updated_after_space_migration(tracking_uri):
    async def objective(params):
        x = params["model"]["x"]
        return {"error": 1 - x, "time": x, "size": x}

    options = {"direction": {"error": "minimize", "time": "minimize"}, "store": "run.db", "seed": 0}
    options |= {"require": {"size": ina.AtMost(0.7)}, "strategy": "classic"}
    for low, labels, trial_count in [(0, "ab", 6), (0.3, "a", 7)]:
        branches = ina.Choice({label: {f"of_{label}": ina.Int(0, 9)} for label in labels})
        space = {"model": {"x": ina.Float(low, 1)}, "k": branches}
        result = run_engine(objective, space, trial_count, **options)
    parent, children = get_parent_and_children()
    assert json.loads(parent.tags["ina.front"]) == [trial.number for trial in result.front]
    assert parent.metrics.items() >= result.best.scores.items()
    for child, trial in zip(children, result.trials, strict=True):
        assert child.metrics == trial.values | {"score": trial.score}
        assert child.params.keys() == trial.plain_params.keys()
        assert child.tags["ina.feasible"] == str(trial.feasible)


def test_noisy_estimate_and_retry_attempts_are_logged(tracking_uri):
    calls = []

    async def objective(params):
        calls.append(params)
        ina.log(cost=2)
        assert len(calls) > 1
        return params["x"] + len(calls) % 3 / 10

    result = run_engine(objective, trials=6, noisy=True, retries=1, seed=0)
    parent, children = get_parent_and_children()
    assert parent.metrics["estimate.mean"] == parent.metrics["best_score"] == result.estimate.mean
    assert children[-1].tags["ina.confirmation"] == "6"
    assert (children[0].tags["ina.attempts"], children[0].metrics["ina.spent.cost"]) == ("2", 2)


def test_best_score_steps_follow_the_order_of_results(tracking_uri):
    evaluated_numbers = []

    async def objective(params):
        number = ina.current_trial().number
        while number == 0 and len(evaluated_numbers) < 2:
            await anyio.sleep(0.01)
        return {0: 0, 1: 8, 2: 7}[number]

    def record_number(event):
        if isinstance(event, ina.Evaluated):
            evaluated_numbers.append(event.trial.number)

    run_engine(objective, trials=3, workers=2, observers=["mlflow", record_number])
    client, parent_id = mlflow.MlflowClient(), get_first_child().data.tags["mlflow.parentRunId"]
    history = client.get_metric_history(parent_id, "best_score")
    assert sorted((point.step, point.value) for point in history) == [(0, 8), (1, 7), (2, 0)]
    assert client.get_run(parent_id).data.metrics["best_score"] == 0


@pytest.mark.slow
def test_best_score_is_superseded_when_a_resume_makes_the_best_infeasible(tracking_uri):
    async def objective(params):
        number = ina.current_trial().number
        return {"score": -number, "size": number}

    for limit in (9, 1):
        run_engine(objective, trials=3, store="run.db", require={"size": ina.AtMost(limit)})
    parent, _ = get_parent_and_children()
    assert parent.metrics["best_score"] == parent.metrics["score"] == -1


def test_choice_is_logged_by_label_only(tracking_uri):
    run_engine(
        space={
            "x": ina.Float(0, 1),
            "provider": ina.Choice({"first": SimpleNamespace(key="hunter2")}),
        }
    )
    assert get_first_child().data.params["provider"] == "first"
    assert b"hunter2" not in Path("mlflow.db").read_bytes()


def test_parent_run_shows_no_rule_or_score_that_no_longer_applies(tracking_uri):
    def resume_run(**options):
        run_engine(store="run.db", **options)
        return mlflow.MlflowClient().get_run(get_first_child().data.tags["mlflow.parentRunId"]).data

    assert "ina.require" in resume_run(require={"size": ina.AtMost(5)}).tags
    with pytest.warns(ina.SearchWarning):
        assert math.isnan(resume_run(require={"size": ina.AtMost(1)}).metrics["score"])
    parent = resume_run(require={"size": None})
    assert "ina.require" not in parent.tags
    assert parent.metrics["score"] == parent.metrics["best_score"]


def test_running_trial_has_its_curve_in_the_child_run_that_it_completes(tracking_uri):
    async def wait_for_mlflow(params):
        ina.log(cost=1)
        ina.report(0.5, step=0)
        client = mlflow.MlflowClient()
        with anyio.fail_after(60):
            while not live_children:
                await anyio.sleep(0.05)
                query = "metrics.`ina.report` = 0.5"
                live_children.extend(client.search_runs(search_all_experiments(client), query))
        ina.report(0.25, step=1)
        return {"score": 0, "cost": 2}

    def search_all_experiments(client):
        return [experiment.experiment_id for experiment in client.search_experiments()]

    live_children = []
    for _ in range(2):  # The resume must recognize the child run.
        run_engine(wait_for_mlflow, store="run.db", version="1")
    (live_child,), child = live_children, get_first_child()
    assert (live_child.info.status, live_child.data.metrics["cost"]) == ("RUNNING", 1)
    assert (child.info.run_id, child.info.status) == (live_child.info.run_id, "FINISHED")
    history = mlflow.MlflowClient().get_metric_history(child.info.run_id, "ina.report")
    assert sorted((point.step, point.value) for point in history) == [(0, 0.5), (1, 0.25)]
    assert (child.data.metrics["cost"], child.data.tags["ina.status"]) == (2, "ok")
