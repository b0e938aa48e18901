"""INSPECTOR_BROWSER=firefox and INSPECTOR_DEPLOYED=1 run all of these tests that way. See `make test-inspector`."""

import contextlib
import functools
import os

import pytest
from inspector.browsers import launch
from inspector.sites import Site
from playwright.sync_api import expect, sync_playwright
from serving.hosting import Latch

expect.set_options(timeout=30_000)

# A breach of the content policy is then a script error, in any browser.
_WATCH_POLICY = "addEventListener('securitypolicyviolation', (e) => reportError(new Error(`blocked ${e.blockedURI}`)))"


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """A folder to watch, as Playwright gives no download event in a stock Firefox."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")  # Playwright keeps an event loop running in this thread until it is closed
def browser_of(downloads):
    with sync_playwright() as playwright, contextlib.ExitStack() as browsers:
        yield functools.cache(
            lambda engine: browsers.enter_context(launch(playwright, engine, downloads_path=downloads))
        )


@pytest.fixture
def engine():
    return os.environ.get("INSPECTOR_BROWSER", "chromium")


@pytest.fixture
def deployed():
    return bool(os.environ.get("INSPECTOR_DEPLOYED"))


@pytest.fixture
def site(tmp_path, deployed):
    with contextlib.ExitStack() as stack:
        yield Site(stack, tmp_path, deployed)


@pytest.fixture
def page(site, browser_of, engine):
    """Fails the test on a script error, or on an attempt to reach another site. It closes before the site does."""
    faults = []
    with browser_of(engine).new_context(viewport={"width": 1400, "height": 900}) as context:
        context.add_init_script(_WATCH_POLICY)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert faults == []


@pytest.fixture
def latch(tmp_path):
    return Latch(tmp_path)
