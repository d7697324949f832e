"""The browser fixture. Tests that use it are skipped if Chromium is not installed."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER_NAMES = ["chromium", "chromium-browser", "google-chrome"]
#: Disable the browser's own network requests.
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """A browser tab. The test fails if a script in it raises an error.

    Playwright keeps an event loop running in this thread, so it is started for each test.
    """
    if not (chromium := next(filter(None, map(shutil.which, BROWSER_NAMES)), None)):
        pytest.skip("Chromium is not on PATH")
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS).new_page()
        page.on("pageerror", errors.append)
        yield page
    assert not errors
