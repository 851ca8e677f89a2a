"""What `--why` found, in a real browser and in a log."""
import contextlib
import json

import pytest

from browser import Browser
from harness import write

NAME = "::error::<img src=x onerror=alert(1)> \x1b[2J ##[group]"


@pytest.mark.needs("chromium")
def test_an_explanation_stands_with_its_test_and_stays_text(rrun, agent, tmp_path):
    write(tmp_path / "tests.jsonl",
          json.dumps({"name": NAME, "command": ["sh", "-c", 'test "$LEVEL" = 1']}))
    rrun.test(agent, "-e", "LEVEL=1", "tests.jsonl")
    log = rrun("test", agent, "-e", f"LEVEL={NAME}", "--why", "--html", "page.html", "tests.jsonl",
               code=1).out
    lines = log.split("Why they failed:\n")[1].split("\n\n")[0].splitlines()
    assert len(lines) == 3 and all(line.startswith("?  ") for line in lines)
    assert "\x1b" not in log and "##[" not in log
    with contextlib.closing(Browser(tmp_path / "chromium")) as page:
        page.open(tmp_path / "page.html")
        [text] = page.texts("#failures summary .why")
        assert "the one change since is LEVEL (::error::<img src=x" in text
        assert text.endswith("fails 10 of 10 with that, against 0 of 10 without")
        assert not page.texts("img") + page.seen("Runtime.exceptionThrown")
