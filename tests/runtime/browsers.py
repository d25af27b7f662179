"""Headless Chromium and Firefox, and what the tests of pages do in them.

A test that takes `browser` or `tablet` runs in Chromium, and in Firefox among the slow tests, unless it has a mark.
"""

import shutil
import subprocess

import pytest

from tests.runtime.firefox import FIREFOX, QUIET, TouchScreen, touch_screen

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
_needs_firefox = pytest.mark.skipif(FIREFOX is None, reason="Firefox is not on the PATH")

in_both_browsers = pytest.mark.browsers("chromium", "firefox")
"""For the few tests that every run has in Firefox too."""
in_chromium_only = pytest.mark.browsers("chromium")
"""For what Playwright cannot do in Firefox."""

_QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_TABLET = {"width": 768, "height": 1024}


def pytest_configure(config):
    config.addinivalue_line("markers", "browsers: those in which a test of a page always runs")


def pytest_generate_tests(metafunc):
    if "browser_name" not in metafunc.fixturenames:
        return
    chosen = metafunc.definition.get_closest_marker("browsers")
    runs = [pytest.param("chromium", marks=needs_chromium)]
    if chosen is None:
        runs.append(pytest.param("firefox", marks=[_needs_firefox, pytest.mark.slow]))
    elif "firefox" in chosen.args:
        runs.append(pytest.param("firefox", marks=_needs_firefox))
    metafunc.parametrize("browser_name", runs)


@pytest.fixture(scope="module")
def _launched():
    """Gives a browser by its name, and starts it only once."""
    from playwright.sync_api import sync_playwright

    options = {
        "chromium": {"executable_path": CHROMIUM, "args": _QUIET_CHROMIUM},
        "firefox": {"executable_path": FIREFOX, "channel": "moz-firefox", "firefox_user_prefs": QUIET},
    }
    running = {}

    def launched(name):
        if name not in running:
            running[name] = playwright[name].launch(**options[name])
        return running[name]

    with sync_playwright() as playwright:
        yield launched


@pytest.fixture
def browser(browser_name, _launched):
    """For the mouse and the keys."""
    return _launched(browser_name)


@pytest.fixture
def tablet(browser_name, _launched, tmp_path_factory):
    """A page for `touch` and `tap`. In Firefox it has only the methods of `TouchScreen`."""
    if browser_name == "firefox":
        with touch_screen(tmp_path_factory.mktemp("firefox")) as page:
            page.set_viewport_size(_TABLET)
            yield page
    else:
        with _launched(browser_name).new_page(viewport=_TABLET, has_touch=True, ignore_https_errors=True) as page:
            yield page


def view(page):
    box = page.evaluate("() => viewer.getAttribute('viewBox')")
    return [float(number) for number in box.split()]


def middle(page, selector="#viewer"):
    box = page.evaluate("selector => document.querySelector(selector).getBoundingClientRect().toJSON()", selector)
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def tap(page, selector):
    page.evaluate("selector => document.querySelector(selector).scrollIntoView({ block: 'nearest' })", selector)
    touch(page, [middle(page, selector)])


def touch(page, *fingers):
    """Each finger is a list of places on the screen, and all move together."""
    if isinstance(page, TouchScreen):
        page.touch(fingers)
        return
    session = page.context.new_cdp_session(page)
    for step, places in enumerate(zip(*fingers, strict=True)):
        points = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
        session.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def printed(page, paper="A4", landscape=False):
    """The page as a PDF."""
    if page.context.browser.browser_type.name == "chromium":
        return page.pdf(format=paper, landscape=landscape)
    # Playwright sends Firefox inches, which it takes for centimetres.
    width, height = {"A4": (21, 29.7), "A5": (14.8, 21), "Letter": (21.59, 27.94)}[paper]
    return page.pdf(width=f"{width}in", height=f"{height}in", landscape=landscape)


def sheets(pdf):
    """The text of each."""
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    return text.decode().split("\f")[:-1]
