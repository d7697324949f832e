import sys
from types import ModuleType

from ina_async.backends.serialization.generated_paths import capture_paths, split_statements

SOURCE = b"""
path = generate_path("a.db")
connection = connect(path)
path = generate_path("b.csv")
CONSTANT = "output"
CONFIGURED = generate_path("c.csv")

def configure(value):
    global CONFIGURED
    CONFIGURED = value
"""


def test_variable_is_restored_only_where_the_import_computes_its_final_value():
    runs = split_statements(SOURCE, ["path", "CONSTANT", "CONFIGURED"])
    assert [(len(statements), names) for statements, names in runs] == [(3, {"path"}), (3, set())]


def test_import_keeps_its_own_paths_if_native_code_may_write_to_them(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", ModuleType("h5py"))
    assert capture_paths({"DIRECTORY": "."}, script_assignments=()) == {}
