import textwrap
from pathlib import Path

import pytest

from ina_async.backends.serialization.assignments import find_lazy_globals


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("global CLIENT; CLIENT = CLIENT or connect()", {"CLIENT"}),
        ("global CLIENT; CLIENT = connect()", set()),
        ("CACHE[name.lower()] = connect()", {"CACHE"}),
        ("CACHE['pools'][name].client = connect()", {"CACHE"}),
        ("config.CLIENT = config.CLIENT or connect()", {"CLIENT"}),
        ("self.client = CACHE[name]", set()),
    ],
)
def test_lazy_globals_are_those_that_the_function_assigns(body, expected):
    source = f"""
        import os as config
        CLIENT, CACHE = None, {{}}
        class Service:
            def get_client(self, name):
                {body}
    """
    Path("module.py").write_text(textwrap.dedent(source))
    namespace = {}
    exec(compile(Path("module.py").read_text(), Path("module.py").resolve(), "exec"), namespace)
    assert find_lazy_globals(namespace["Service"].get_client) == expected
