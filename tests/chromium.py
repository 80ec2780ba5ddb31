"""Real Chromium with no network, for the report's tests and its benchmark."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Only a failure waits this long, and a busy machine should not cause one.
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS / 3)


@contextmanager
def running():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=PROGRAM, args=QUIET)


@contextmanager
def opened(browser, report, width=1280, first_script=None):
    """Gives the page once all of it is drawn, and a list that gains its errors and requests."""
    address, faults = report.resolve().as_uri(), []

    def on_request(request):
        if request.url != address and not request.url.startswith("data:"):
            faults.append(f"request: {request.url}")

    with browser.new_context(viewport={"width": width, "height": 800}, offline=True) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", on_request)
        page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        if first_script:
            page.add_init_script(first_script)
        page.goto(address)
        page.wait_for_selector("body[aria-busy=false], #failure:visible")
        yield page, faults


def settled(page):
    """The page, once the trace browser has caught up with its filters."""
    page.wait_for_selector("#thinking[aria-busy=false]")
    return page
