import anyio
import pytest


@pytest.fixture
def wait_async():
    """Like `wait_until`, without blocking the event loop."""

    async def wait_for_condition(condition):
        with anyio.fail_after(60):
            while not (value := condition()):
                await anyio.sleep(0.005)
        return value

    return wait_for_condition
