"""Drives the system's Chromium. A test that lacks it is skipped."""

from contextlib import contextmanager

import pytest

from helpers.c_programs import tool


@contextmanager
def browser_page():
    """An error in a script fails the test."""
    api, path = pytest.importorskip("playwright.sync_api"), tool("chromium")
    with api.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path).new_page(
            viewport={"width": 1366, "height": 680}
        )
        errors = []
        page.on("pageerror", errors.append)
        page.set_default_timeout(20_000)
        yield page
        assert not errors
