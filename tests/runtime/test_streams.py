"""Event ids, `Run.events(after=)` and `stream_events`."""

import json
import random
import shutil
from pathlib import Path

import anyio
import pytest

import ina_async as ina
from ina_async.testing import Recorder

pytestmark = pytest.mark.anyio
SPACE = {"x": ina.Float(0, 1)}
OPTIONS = {"store": "run.db", "strategy": "adaptive", "version": "1"}


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr("ina_async.runtime.streams.POLL_INTERVAL_SECONDS", 0.005)


async def objective(params):
    await anyio.sleep(0.003 * params["x"])
    return params["x"]


def create_engine(trials, objective=objective, **options):
    return ina.Engine(objective, SPACE, trials=trials, **OPTIONS | options)


async def collect_events(events):
    return [event async for event in events]


def list_ids(events):
    return [event.id for event in events]


def list_results(events):
    return [e.trial.number for e in events if e.kind == "evaluate" and e.trial.status.is_finished]


@pytest.mark.parametrize("options", [{}, {"reproducible": True}, {"noisy": True}])
async def test_store_yields_the_events_that_observers_got(options):
    async def fail_once(params):
        task = ina.current_trial()
        if task.number == 3 and task.number not in failed_numbers:
            failed_numbers.add(task.number)
            raise ina.RetryAfter(0)
        return await objective(params)

    recorder, failed_numbers = Recorder(), set()
    result = await create_engine(20, fail_once, workers=3, observers=[recorder], **options).run()
    stored_events = await collect_events(ina.stream_events("run.db"))
    assert [e.to_dict() for e in stored_events] == [e.to_dict() for e in recorder.events]
    assert len(set(list_ids(stored_events))) == len(stored_events)
    assert {event.run_id for event in stored_events} == {result.run_id}
    assert {"retry", "improve", "switch"} <= set(recorder.kinds)
    assert stored_events[-1].best == result.best
    json.dumps([event.to_dict() for event in stored_events], allow_nan=False)


async def test_every_id_continues_across_a_resume():
    await create_engine(2).run()
    async with create_engine(4).start() as run:
        await run.result()
    all_events = await collect_events(ina.stream_events("run.db"))
    assert list_results(all_events) == [0, 1, 2, 3]
    assert [event.sequence for event in all_events if event.kind == "start"] == [0, 0]
    for index, event in enumerate(all_events):
        for events in (run.events(after=event.id), ina.stream_events("run.db", after=event.id)):
            later_events = await collect_events(events)
            assert list_ids(later_events) == list_ids(all_events[index + 1 :])
            assert not any(getattr(later, "trials", ()) for later in later_events)
    started = await anext(run.events(after=""))
    assert [trial.number for trial in started.trials] == [0, 1]


async def test_id_of_a_report_continues_without_a_store():
    async def report_and_wait(params):
        ina.report(1, step=0)
        await release.wait()
        return 0

    release = anyio.Event()
    async with create_engine(1, report_and_wait, store=None).start() as run:
        async for event in run.events():
            if isinstance(event, ina.Reported):
                break
        release.set()
        assert list_results(await collect_events(run.events(after=event.id))) == [0]


async def test_foreign_and_stale_ids_are_rejected():
    async def fail(params):
        raise ValueError

    await create_engine(1, store="other.db").run()
    foreign_id = (await anext(ina.stream_events("other.db"))).id
    with pytest.raises(ina.AllTrialsFailed):
        await create_engine(1, fail).run()
    stale_id = (await anext(ina.stream_events("run.db"))).id
    async with create_engine(3).start() as run:  # It starts over, with the same run id.
        for after, message in [
            (foreign_id, "another run"),
            (stale_id, "started over"),
            ("17", "expected an event's id"),
            (17, "expected an event's id"),
        ]:
            with pytest.raises(ina.ConfigError, match=message):
                await anext(run.events(after=after))
            with pytest.raises(ina.ConfigError, match=message):
                await anext(ina.stream_events("run.db", after=after))
    with pytest.raises(ina.StoreError, match="no stored run"):
        await anext(ina.stream_events("missing.db"))


async def test_id_from_after_a_restored_backup_is_rejected():
    await create_engine(1).run()
    shutil.copy("run.db", "backup.db")
    await create_engine(2).run()
    *_, last_event = await collect_events(ina.stream_events("run.db"))
    shutil.copy("backup.db", "run.db")
    await create_engine(3).run()
    with pytest.raises(ina.ConfigError, match="backup"):
        await anext(ina.stream_events("run.db", after=last_event.id))


async def test_stream_follows_a_live_writer_and_survives_cancelled_reads():
    async with create_engine(15, workers=2).start() as run:
        stream, events = ina.stream_events("run.db"), []
        while not (events and isinstance(events[-1], ina.Finished)):
            with anyio.move_on_after(0.001):
                events.append(await anext(stream))
        assert list_ids(events) == list_ids(await collect_events(run.events()))
        assert await collect_events(stream) == []


async def test_events_of_tell_have_the_ids_of_the_stream():
    search = ina.Search(SPACE, store="run.db")
    result_events = search.tell(search.ask(), 1) + search.add({"x": 0.5}, 0)
    events = await collect_events(ina.stream_events("run.db"))
    assert [event.kind for event in events[:2]] == ["start", "propose"]
    assert list_ids(events[2:]) == list_ids(result_events)


@pytest.mark.parametrize("name", ["format-1.db", "format-2.db"])
async def test_older_formats_can_be_streamed(name):
    shutil.copy(Path(__file__).parents[1] / "stored" / name, "run.db")
    finished_numbers = [t.number for t in ina.load("run.db").trials if t.status.is_finished]
    assert list_results(await collect_events(ina.stream_events("run.db"))) == finished_numbers


@pytest.mark.parametrize(("anyio_backend", "reproducible"), [("asyncio", True), ("trio", False)])
async def test_client_gets_each_result_once_across_random_cancellations(
    anyio_backend, reproducible
):
    rng, received, is_finished = random.Random(0), [], False
    while not is_finished:
        async with create_engine(30, workers=4, reproducible=reproducible).start() as run:
            after = received[-1].id if received else None
            async for event in rng.choice([run.events(after), ina.stream_events("run.db", after)]):
                received.append(event)
                if rng.random() < 0.05:
                    break
        is_finished = run.snapshot().reason == "trials"
    received += await collect_events(run.events(received[-1].id))
    assert list_ids(received) == list_ids(await collect_events(ina.stream_events("run.db")))
    assert sorted(list_results(received)) == list(range(30))


@pytest.mark.slow
@pytest.mark.parametrize(("anyio_backend", "reproducible"), [("asyncio", False), ("trio", True)])
async def test_client_gets_each_result_once_across_kills(
    programs, wait_async, anyio_backend, reproducible
):
    source = f"""
        import anyio, ina_async as ina

        async def objective(params):
            ina.report(1, step=0)
            await anyio.sleep(0.3 if ina.current_trial().number % 7 == 0 else 0.02)
            return params["x"]

        ina.Engine(
            objective, {{"x": ina.Float(0, 1)}}, trials=120, workers=4,
            reproducible={reproducible}, observers=[lambda event: open("started", "w").close()],
            **{OPTIONS}
        ).run_sync()
    """
    rng, received = random.Random(1), []

    async def read_events(seconds):
        with anyio.move_on_after(seconds):
            async for event in ina.stream_events("run.db", received[-1].id if received else None):
                received.append(event)

    for _ in range(5):
        writer = programs.start(programs.write(source))
        await wait_async(Path("started").exists)
        for _ in range(3):
            await read_events(rng.uniform(0, 0.25))
        writer.kill()
        writer.wait()
        Path("started").unlink()
        await read_events(rng.choice([0, 60]))
    programs.run("program.py")
    await read_events(60)
    durable_events = [event for event in received if event.kind != "report"]
    assert list_ids(durable_events) == list_ids(await collect_events(ina.stream_events("run.db")))
    scores = {e.trial.number: e.trial.score for e in received if e.kind == "evaluate"}
    assert scores == {trial.number: trial.score for trial in ina.load("run.db").trials}
    assert sorted(list_results(received)) == list(range(120))
