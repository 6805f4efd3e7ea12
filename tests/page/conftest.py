from pathlib import Path

import pytest
from notebooks import browser_page


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def open_page(browser):
    """Gives a page, and fails the test if that has had an error or has asked any other place for anything."""
    contexts, faults = [], []

    def open_page(address=None, **options):
        address = address or Path("report.html").absolute().as_uri()
        contexts.append(browser.new_context(**{"viewport": {"width": 1400, "height": 2400}, **options}))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        own = (address.partition("?")[0], "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
