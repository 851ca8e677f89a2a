import re

from harness import SOURCE


def test_each_promise_names_scenarios_that_exist():
    scenarios = {name for path in (SOURCE / "tests/scenarios").glob("*/test_*.py")
                 for name in re.findall(r"def (test_\w+)", path.read_text())}
    page = (SOURCE / "SECURITY.md").read_text()
    tables = re.findall(r"\| Promise \| Checked by \|\n.*\n((?:\|.*\n)+)", page)
    assert tables
    for row in "".join(tables).splitlines():
        named = set(re.findall(r"`(test_\w+)`", row))
        assert named, row
        assert named <= scenarios, row
