import pytest
from jupyter_client.manager import start_new_kernel


@pytest.mark.slow
def test_jupyter_kernel_can_await_a_run_or_call_run_sync():
    cells = [
        "import ina_async as ina\ndef objective(params): return params['x']",
        "space = {'x': ina.Float(0, 1)}",
        "engine = ina.Engine(objective, space, trials=3, store='run.db', observers=['progress'])",
        "assert len((await engine.run()).trials) == 3",
        "assert len(ina.Engine(objective, space, trials=5, store='run.db').run_sync().trials) == 5",
    ]
    kernel, client = start_new_kernel(startup_timeout=120)
    try:
        replies = [client.execute_interactive(cell, timeout=120)["content"] for cell in cells]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert [reply["status"] for reply in replies] == ["ok"] * len(cells)
