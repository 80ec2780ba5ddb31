import json
from contextlib import ExitStack

import chromium
import pytest
from support import require


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, as Playwright keeps an event loop running in this thread."""
    require(chromium.PROGRAM, "needs Chromium on PATH, as from `apt-get install chromium`")
    with chromium.running() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a report. Any console error or request then fails the test."""
    seen = []
    with ExitStack() as pages:

        def open_report(report, width=1280):
            page, faults = pages.enter_context(chromium.opened(browser, report, width))
            seen.append(faults)
            assert faults == []
            return page

        yield open_report
    assert not any(seen), seen


@pytest.fixture
def report_of(cli, tmp_path):
    """Runs `report` on a file of these rows, and gives the report."""

    def write(rows, *options, name="outputs.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        status, out, err = cli("report", name, "--json", *options)
        assert status == 0, err
        return tmp_path / json.loads(out)["report"]

    return write
