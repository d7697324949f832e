import json
import re
import signal
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import ina_async as ina

SERVICE_PATH = Path(__file__).parents[2] / "examples" / "live_service.py"
SPACE = {"x": {"type": "float", "low": 0, "high": 2}}


class Service:
    def __init__(self, programs):
        self._programs, self._port = programs, 0
        self.start()
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def start(self):
        self._process = self._programs.start(SERVICE_PATH, self._port)
        matches = (re.search(r"http://127\S+:(\d+)", line) for line in self._process.stderr)
        self.url, self._port = next(filter(None, matches)).group(0, 1)

    def stop(self, signal_number):
        self._process.send_signal(signal_number)
        assert "Traceback" not in self._process.communicate(timeout=60)[1]

    def create_run(self, **settings):
        response = self.client.post("/runs", json={"space": SPACE} | settings)
        return response.raise_for_status().json()["name"]

    def list_states(self):
        return [run["state"] for run in self.client.get("/runs").json()]


@pytest.fixture
def service(programs):
    with closing((service := Service(programs)).client):
        yield service


def test_service_rejects_bad_input_and_streams_each_result_once(service):
    client = service.client
    for body, expected_status, message in [
        ("{", 422, "Invalid JSON"),
        ("[" * 9000, 422, "recursion"),
        (json.dumps({"space": SPACE, "trials": 10**6}), 422, "2000"),
        (json.dumps({"space": {"x": {"type": "float", "low": 0}}}), 422, "missing high"),
        (json.dumps({"space": {f"x{n}": SPACE["x"] for n in range(31)}}), 413, "30 parameters"),
        (json.dumps({"space": {"x": "y" * 30_000}}), 413, "20000 bytes"),
    ]:
        response = client.post("/runs", content=body)
        assert (response.status_code, message in response.text) == (expected_status, True)
    assert not Path("runs").exists()
    path = f"/runs/{service.create_run(trials=3)}"
    assert client.post(f"{path}/enqueue", json={"x": 3}).status_code == 422
    assert client.post(f"{path}/workers/17").status_code == 422
    assert client.post(f"{path}/cancel").status_code == 422
    events, text = [], ""
    while "event: end" not in text:
        headers = {"Last-Event-ID": events[-1]["id"]} if events else {}
        text = client.get(f"{path}/events", headers=headers).text
        events += map(json.loads, re.findall("data: ({.*)", text))
    assert sorted(e["trial"]["number"] for e in events if e["kind"] == "evaluate") == [0, 1, 2]
    assert (
        "expected an event's id"
        in client.get(f"{path}/events", headers={"Last-Event-ID": "7"}).text
    )
    assert client.get("/runs/unknown/events").status_code == 404


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_restart_continues_exactly_the_interrupted_runs(service, wait_until, signal_number):
    names = [service.create_run(trials=trial_count) for trial_count in (1, 200, 200, 200)]
    service.client.post(f"/runs/{names[1]}/pause")
    wait_until(lambda: service.list_states()[0] == "finished")
    service.client.post(f"/runs/{names[2]}/stop")  # The restart interrupts its last trials.
    wait_until(lambda: ina.load(f"runs/{names[2]}.db").stop_cause)
    service.stop(signal_number)
    service.start()
    assert service.list_states() == ["finished", "paused", "stopped", "running"]
    response = service.client.post(f"/runs/{names[2]}/stop")
    assert (response.status_code, response.json()["detail"]) == (409, "the run has already ended")
    assert '"evaluate"' in service.client.get(f"/runs/{names[0]}/events").text


@pytest.mark.slow
def test_every_tab_follows_and_controls_the_run_across_a_restart(page, service, wait_until):
    context = page.context.browser.new_context()  # Its tabs share six connections.
    errors = []
    context.on("weberror", errors.append)
    first_tab, *_, last_tab = tabs = [context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(service.url)
    expect(last_tab.locator("#state")).to_have_text("No run yet.")
    first_tab.locator("#start").dblclick()
    for tab in tabs:
        expect(tab.locator("#runs a")).to_have_text(["Run 1 (running)"])
    expect(last_tab.locator("polyline.pending").first).to_be_attached()
    last_tab.locator("#enqueue").click()
    expect(first_tab.locator("#state")).to_contain_text(re.compile("best 0.00$"))
    last_tab.locator("#pause").click()
    expect(first_tab.locator("#state")).to_contain_text("paused")
    last_tab.reload()

    service.stop(signal.SIGKILL)
    expect(first_tab.locator("#connection")).to_have_text("The server cannot be reached.")
    first_tab.locator("#resume").click()
    expect(first_tab.locator("#error")).to_have_text("The server cannot be reached.")
    service.start()
    expect(first_tab.locator("#connection")).to_have_text("")
    expect(first_tab.locator("#error")).to_have_text("")
    first_tab.locator("#resume").click()

    def click_abort_and_check():
        first_tab.evaluate("document.querySelector('#running button:last-child')?.click()")
        first_tab.wait_for_timeout(300)
        return any(trial.status == "aborted" for trial in ina.load(store).trials)

    (store,) = Path("runs").glob("*.db")
    wait_until(click_abort_and_check)
    last_tab.locator("#stop").click()
    wait_until(lambda: service.list_states() == ["stopped"])
    trial_count = sum(trial.status.is_finished for trial in ina.load(store).trials)
    for tab in tabs:
        expect(tab.locator("#state")).to_have_text(f"stopped: {trial_count} trials, best 0.00")
    assert not errors
