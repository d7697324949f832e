import json
from pathlib import Path

import pytest


@pytest.mark.slow
def test_logger_filter_runs_once_in_the_worker_and_shares_module_state(programs):
    module = """
        import logging, ina_async as ina

        class Redactor(logging.Filter):
            def __init__(self):
                self.secrets = []

            def filter(self, record):
                record.msg = f"{ina.current_trial().number}: {record.msg}"
                for secret in self.secrets:
                    record.msg = record.msg.replace(secret, "***")
                return True

        logger = logging.getLogger("training")
        logger.addFilter(REDACTOR := Redactor())
    """
    programs.write(module, "training.py")
    script = """
        import logging, training, ina_async as ina
        logging.basicConfig(filename="root.log", format="%(message)s")
        training.REDACTOR.secrets.append("key")

        def objective(params):
            training.REDACTOR.secrets.append("token")
            training.logger.addHandler(logging.FileHandler("trial.log"))
            training.logger.warning("key token")
            return 0

        ina.Engine(objective, {"x": 1}).run_sync()
    """
    programs.run(programs.write(script))
    assert Path("root.log").read_text() == Path("trial.log").read_text() == "0: *** ***\n"


STRUCTLOG_CONFIGURATIONS = {
    "file": """structlog.configure(
        [merge_contextvars, redact, format_exc_info, JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(open("events.log", "w")),
    )""",
    "unpicklable_processor": """structlog.configure(
        [merge_contextvars, lambda *args: LOCK and redact(*args), format_exc_info, JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(open("events.log", "w")),
    )""",
    "stdlib_formatter": """structlog.configure(
        [merge_contextvars, ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    ); logging.basicConfig(filename="events.log"); logging.root.handlers[0].formatter = (
        ProcessorFormatter(processors=[redact, format_exc_info, JSONRenderer()])
    )""",
}


@pytest.mark.parametrize(
    "name",
    ["unpicklable_processor"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("file", "stdlib_formatter")],
)
def test_structlog_events_follow_the_configuration_of_the_parent(programs, name):
    module = """
        import structlog
        logger = structlog.get_logger().bind(password="hunter2")
        logger.warning("imported")
    """
    programs.write(module, "training.py")
    script = f"""
        import logging, threading, structlog, ina_async as ina
        from structlog.contextvars import bind_contextvars, merge_contextvars
        from structlog.processors import JSONRenderer, format_exc_info
        from structlog.stdlib import ProcessorFormatter
        LOCK = threading.Lock()

        def redact(logger, method_name, event):
            return event | {{"password": "***"}}

        {" ".join(STRUCTLOG_CONFIGURATIONS[name].split())}
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
        bind_contextvars(request=7)
        import training

        def objective(params):
            structlog.get_logger().info("below the level")
            structlog.get_logger("named").warning("started", password="hunter2")
            try:
                return 1 / 0
            except ZeroDivisionError:
                training.logger.exception("failed")
            return 0

        assert ina.Engine(objective, {{"x": 1}}).run_sync().best.score == 0
    """
    completed = programs.run(programs.write(script))
    assert completed.stdout + completed.stderr == ""
    events = list(map(json.loads, Path("events.log").read_text().splitlines()))
    assert [event["event"] for event in events] == ["imported", "started", "failed"]
    assert {(event["password"], event["request"]) for event in events} == {("***", 7)}
    assert "in objective" in events[-1]["exception"]


@pytest.mark.slow
def test_cached_and_bound_structlog_loggers_write_to_the_configured_file(programs):
    script = """
        import structlog, ina_async as ina
        structlog.configure(
            [structlog.processors.KeyValueRenderer(sort_keys=True)],
            wrapper_class=structlog.make_filtering_bound_logger("info"),
            logger_factory=structlog.WriteLoggerFactory(open("events.log", "w")),
            cache_logger_on_first_use=True,
        )
        cached_logger = structlog.get_logger(run=1)
        bound_logger = cached_logger.bind(run=2)

        def objective(params):
            for logger in (cached_logger, bound_logger):
                logger.debug("below the level")
                logger.info("trial")
            return 0

        ina.Engine(objective, {"x": 1}).run_sync()
    """
    programs.run(programs.write(script))
    assert Path("events.log").read_text() == "event='trial' run=1\nevent='trial' run=2\n"
