import logging
import time
from pathlib import Path

import pytest

import ina_async as ina


def test_records_reach_parent_handlers_once_even_if_worker_crashes(programs):
    module = """
        import logging
        logger = logging.getLogger("training")
        logger.addHandler(logging.FileHandler("training.log"))
    """
    programs.write(module, "training.py")
    script = """
        import logging, os, training, ina_async as ina
        logging.basicConfig(filename="root.log", level=logging.INFO, format="%(name)s %(message)s")

        def objective(params):
            training.logger.debug("below the level")
            training.logger.info("trial %d", ina.current_trial().number)
            return os._exit(1) if ina.current_trial().number else 0

        ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync()
    """
    programs.run(programs.write(script))
    assert Path("root.log").read_text() == "training trial 0\ntraining trial 1\n"
    assert Path("training.log").read_text() == "trial 0\ntrial 1\n"


def test_records_are_relayed_while_the_trial_runs(caplog):
    class AcknowledgingHandler(logging.Handler):
        def emit(self, record):
            Path("acknowledged").touch()

    def objective(params):
        try:
            return 1 / 0
        except ZeroDivisionError:
            logging.getLogger("live").exception("caught")
        while not Path("acknowledged").exists():
            time.sleep(0.01)
        return 0

    logging.getLogger("live").handlers = [AcknowledgingHandler()]
    result = ina.Engine(objective, {"x": ina.Float(0, 1)}, trials=1, trial_timeout=30).run_sync()
    assert result.best.score == 0
    assert "ZeroDivisionError" in caplog.text


def test_filters_and_record_factory_of_the_parent_redact_records(programs):
    module = """
        import logging
        logging.getLogger("verbose").addHandler(logging.StreamHandler())
    """
    programs.write(module, "training.py")
    script = """
        import logging, threading, warnings, training, ina_async as ina
        LOCK = threading.Lock()

        def redact_message(record):
            with LOCK:  # The filter cannot be pickled.
                record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
            return "noise" not in record.msg

        def create_record(*args, create=logging.getLogRecordFactory()):
            record = create(*args)
            if isinstance(record.args, dict):
                record.args["token"] = "***"
            return record

        def objective(params):
            training.logging.getLogger("verbose").warning("first %s", "hunter2")
            logging.getLogger("verbose").warning("noise")
            logging.getLogger("broken").warning("hunter2")
            logging.getLogger("other").warning("second %(token)s", {"token": "hunter2"})
            warnings.warn_explicit("hunter2", UserWarning, "third", 1)
            return 0

        logging.getLogger("verbose").handlers.clear()
        logging.getLogger("verbose").addFilter(redact_message)
        logging.getLogger("broken").addFilter(lambda record: LOCK.missing)
        logging.getLogger("py.warnings").addFilter(redact_message)
        logging.getLogger("py.warnings").addHandler(logging.StreamHandler())
        logging.setLogRecordFactory(create_record)
        logging.captureWarnings(True)
        assert ina.Engine(objective, {"x": 1}).run_sync().best.score == 0
    """
    stderr = programs.run(programs.write(script)).stderr
    assert "hunter2" not in stderr
    assert "AttributeError" in stderr
    redacted_lines = [line for line in stderr.splitlines() if "***" in line or "noise" in line]
    assert redacted_lines == ["first ***", "second ***", "third:1: UserWarning: ***"]


def test_deleting_the_log_file_or_its_directory_loses_no_record(programs):
    script = """
        import logging, pathlib, shutil, sys, tempfile, ina_async as ina
        logging.basicConfig(stream=sys.stdout, format="%(message)s")

        def objective(params):
            logging.warning("before %d", number := ina.current_trial().number)
            [log_file] = pathlib.Path(tempfile.gettempdir()).glob("*/log-*")
            assert log_file.stat().st_mode & 0o077 == log_file.parent.stat().st_mode & 0o077 == 0
            shutil.rmtree(log_file.parent) if number % 2 else log_file.unlink()
            if number < 2:
                logging.warning("after %d", number)
            return 0

        result = ina.Engine(objective, {"x": ina.Int(0, 3)}).run_sync()
        assert [trial.status for trial in result.trials] == ["ok"] * 4
    """
    expected_lines = ["before 0", "after 0", "before 1", "after 1", "before 2", "before 3"]
    assert programs.run(programs.write(script)).stdout.splitlines() == expected_lines
    assert not list(programs.temporary_directory.iterdir())


@pytest.mark.slow
def test_handler_filter_sees_the_trial_and_the_context_variables(programs):
    programs.write("import contextvars; FOLD = contextvars.ContextVar('fold')", "training.py")
    script = """
        import logging, sys, training, ina_async as ina
        logging.basicConfig(stream=sys.stdout, format="%(trial)d %(fold)d")

        def add_context(record):
            record.trial, record.fold = ina.current_trial().number, training.FOLD.get()
            return True

        def objective(params):
            for fold in range(2):
                training.FOLD.set(fold)
                logging.warning("fitted")
            return 0

        logging.root.handlers[0].addFilter(add_context)
        ina.Engine(objective, {"x": ina.Int(0, 1)}).run_sync()
        assert training.FOLD.get(None) is None
    """
    assert programs.run(programs.write(script)).stdout.splitlines() == ["0 0", "0 1", "1 0", "1 1"]
