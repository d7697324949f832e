import pytest

import ina_async as ina
from ina_async.runtime import ask_and_tell
from ina_async.storage.run_log import read_log


def test_open_does_not_revert_a_concurrent_space_change(monkeypatch):
    ina.Search({"x": ina.Int(1, 2)}, store="lab.db")

    def read_log_then_change_space(store):
        monkeypatch.setattr(ask_and_tell, "read_log", read_log)
        log = read_log(store)
        ina.Search({"x": ina.Int(1, 9)}, store="lab.db")
        return log

    monkeypatch.setattr(ask_and_tell, "read_log", read_log_then_change_space)
    search = ina.Search.open("lab.db")
    with pytest.raises(ina.StoreError, match="another process"):
        search.ask()
    assert ina.load("lab.db").space["x"].high == 9
