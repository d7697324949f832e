"""`ina watch`, and the `StorePoller` behind it."""

import math
import re
import socket
import threading
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import ina_async as ina
from ina_async.cli import main
from ina_async.html_report.live import Server, StorePoller


async def objective(params):
    return {"score": params["x"], "undefined": math.nan}


def extend_stored_run(trial_count):
    ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=trial_count, store="run.db").run_sync()


@pytest.mark.slow
def test_watch_updates_the_page_until_the_server_stops(page, programs):
    extend_stored_run(3)
    server = programs.start("-m", "ina_async", "watch", "run.db")
    address = re.search(r"http://127\.0\.0\.1\S+", server.stdout.readline())[0]
    page.goto(address)
    expect(page.locator("#state")).to_contain_text("3 trials")
    extend_stored_run(12)
    expect(page.locator("#table-status")).to_contain_text("of 12 trials")
    Path("run.db").unlink()
    expect(page.locator("#alert")).to_contain_text("there is no stored run")
    extend_stored_run(2)
    expect(page.locator("#table-status")).to_contain_text("of 2 trials")
    server.terminate()
    expect(page.locator("#alert")).to_contain_text("is not responding")


def test_server_requires_its_token_and_a_loopback_host(monkeypatch):
    extend_stored_run(1)
    monkeypatch.setattr(socket, "getfqdn", lambda *_: pytest.fail("a name lookup can block"))
    with Server(Path("run.db")) as server, httpx.Client(trust_env=False) as client:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        origin, _, token = server.address.partition("/?token=")
        for url in (f"{origin}/", f"{origin}/changes"):
            assert client.get(url, params={"token": token}).status_code == 200
            for options in [
                {},
                *({"params": {"token": value}} for value in ("", token[:-1], "é")),
                {"params": {"token": token}, "headers": {"Host": "localhost.example"}},
            ]:
                response = client.get(url, **options)
                assert response.status_code == 403 and token not in response.text
        assert client.post(server.address).status_code == 501
        assert client.get(f"{origin}/run.db?token={token}").status_code == 404
        server.shutdown()


def test_poller_returns_only_trials_changed_since_cursor():
    extend_stored_run(5)
    poller = StorePoller(Path("run.db"))
    snapshot = poller.poll_changes("")
    assert snapshot["is_snapshot"] and len(snapshot["trials"]) == 5
    cursor = snapshot["cursor"]
    assert poller.poll_changes(cursor) == {"cursor": cursor}
    extend_stored_run(7)
    assert {trial["number"] for trial in poller.poll_changes(cursor)["trials"]} == {5, 6}
    assert len(poller.poll_changes("unknown cursor")["trials"]) == 7


def test_watch_rejects_missing_store_and_invalid_port(capsys):
    assert main(["watch", "missing.db"]) == 1
    assert main(["watch", "missing.db", "--port", "70000"]) == 2
    assert re.search("no stored run(.|\n)*--port 70000", capsys.readouterr().err)


@pytest.mark.slow
def test_watch_draws_the_curve_of_the_first_trial_while_it_runs(page, programs, wait_until):
    source = """
        import itertools, os, time, ina_async as ina

        def objective(params):
            for step in itertools.count():
                ina.report(1 / (step + 1), step)
                open("started", "w").close()
                time.sleep(0.05)

        def observe(event):
            if os.path.exists("interrupt"):
                os.kill(os.getpid(), 2)

        space = {"x": ina.Float(0, 1)}
        ina.Engine(objective, space, store="run.db", observers=[observe]).run_sync()
    """
    programs.start(programs.write(source))
    wait_until(Path("started").exists)
    server = programs.start("-m", "ina_async", "watch", "run.db")
    page.goto(re.search(r"http://127\.0\.0\.1\S+", server.stdout.readline())[0])
    page.locator("#curves").scroll_into_view_if_needed()
    get_last_step = "document.querySelector('#curves .js-plotly-plot')?.data?.at(-1).x[0]"
    first_step = wait_until(lambda: page.evaluate(get_last_step))
    wait_until(lambda: page.evaluate(get_last_step) > first_step)
    Path("interrupt").touch()
    expect(page.locator("#state")).to_contain_text("Finished: it was cancelled")
