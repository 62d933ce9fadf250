from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.servers.browser import chromium
from tests.servers.server import HOST
from tests.web.page.support import running, staged

_PATIENCE_MS = 120_000


@pytest.fixture
def serve(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda *config, **tokens: stack.enter_context(
            running(tmp_path_factory.mktemp("site"), *config, **tokens)
        )


@pytest.fixture
def on_stage():
    with ExitStack() as stack:
        yield lambda *config: stack.enter_context(staged(*config))


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE_MS)
    with chromium() as started:
        yield started


@pytest.fixture
def page(serve, browser):
    """Fails the test on a console message, a script error or a request that leaves loopback.

    A test that provokes a failed request names what it expects in `page.expected`.
    """
    faults = []

    def check(request):
        if not request.url.startswith((f"http://{HOST}:", "data:", "file:")):
            faults.append(request.url)

    with browser.new_context() as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.expected = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", check)
        yield page
    assert [fault for fault in faults if not any(text in fault for text in page.expected)] == []
