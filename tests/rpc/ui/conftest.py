import pytest
from playwright.sync_api import expect, sync_playwright

from tests.rpc.api.conftest import no_docker  # noqa: F401
from tests.support.programs import require

TIMEOUT_MS = 60_000
OFFLINE_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    path = require("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS.split()) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks the content security policy, or asks another host."""
    problems = []

    def check_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    def check_request(request):
        if not request.url.partition("://")[2].startswith("127.0.0.1:"):
            problems.append(request.url)

    # A secure cluster's certificates are from a CA of the test's own making.
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", check_message)
        page.on("request", check_request)
        yield page
    assert problems == []
