"""The HTML pages, in a real browser."""
import contextlib
import json
import shutil
import sqlite3

import pytest

from browser import Browser
from harness import SOURCE, Device, write

pytestmark = pytest.mark.needs("chromium")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as started:
        yield started


@pytest.fixture
def page(browser, mixed):
    browser.open(mixed.folder / "report.html")
    yield browser
    assert not browser.seen("Runtime.exceptionThrown") + browser.seen("Log.entryAdded")


def grid(page):
    return {name: cells for name, *cells in page.evaluate("""
        [...document.querySelectorAll(".row")].map(row =>
            [...row.children].map(cell => cell.textContent.split(",")[0]))""")}


def test_grid_of_tests_by_device(page, gpu_agent):
    assert page.texts("#verdict") == ["FAILED"]
    assert page.texts("#columns b") == [f"{gpu_agent.url}/gpu0", f"{gpu_agent.url}/gpu1"]
    assert page.texts("#columns small") == ["driver 1.5.100", "driver 1.6.33276"]
    rows = grid(page)
    assert rows["math/fails-on-one"] == ["fail", "pass"] and rows["no-device"] == ["skip", "skip"]
    assert list(rows)[0] == "crashes" and list(rows)[-1] == "math/passes"
    assert any("vulkan" in notice for notice in page.texts("#notices p"))
    assert len(page.seen("Network.requestWillBeSent")) == 1


def test_filter_then_open_a_failure(page):
    page.type("#filter", "MATH gpu0")
    assert grid(page) == {"math/fails-on-one": ["fail"], "math/passes": ["pass"]}
    page.click("#statuses .fail")
    assert list(grid(page)) == ["math/fails-on-one"]
    page.click(".row button")
    reason, stdout, stderr, repro, fingerprint = page.texts("dialog[open] pre")
    assert (reason, stdout, stderr) == ("exit code 1", "on gpu0\n", "why\n")
    assert repro.startswith("rrun repro -H tls://") and "RRUN_DEVICE=gpu0" in fingerprint


def test_crashes_are_grouped_and_have_their_stacks(page):
    assert "2 tests crashed alike: SIGSEGV in write_wild" in page.texts(".group")[0]
    assert any("#0  write_wild" in text for text in page.texts("#failures details[open] pre"))


def test_odd_names_and_output_stay_text(page, mixed):
    page.type("#filter", "</script>")
    assert list(grid(page)) == [mixed.odd_name]
    assert any("<script>document.title='taken'</script>" in text and "nul\\x00" in text
               for text in page.texts("#failures pre"))
    assert page.evaluate("[document.title, document.scripts.length]") == [
        "FAILED: test tests.jsonl", 2]


def open_results(browser, rrun, tmp_path, results):
    records = [{"event": "start", "time": 1e9, "format": 1, "title": "made up"},
               *({"event": "result", **result} for result in results),
               {"event": "end", "time": 1e9 + 10}]
    write(tmp_path / "run/journal/1.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    rrun("report", "--html", "report.html", tmp_path / "run")
    browser.open(tmp_path / "report.html")


def test_each_driver_is_a_column_with_its_own_version(browser, rrun, tmp_path):
    open_results(browser, rrun, tmp_path, [
        {"test": "copy", "status": status, "host": "a", "driver": version, "duration_s": 1,
         "started": 1e9, "vary": {"LEVEL": "2", "driver": name}}
        for name, version, status in [("neo-9", "1.9", "pass"), ("neo-10", "1.10", "fail")]])
    assert browser.texts("#columns small") == ["driver=neo-9", "driver 1.9",
                                               "driver=neo-10", "driver 1.10"]
    assert grid(browser) == {"copy [LEVEL=2]": ["pass", "fail"]}


def test_timeline_has_each_gpu(browser, rrun, tmp_path):
    open_results(browser, rrun, tmp_path, [
        {"test": test, "status": "pass", "host": "a", "device": device, "started": 1e9 + start,
         "duration_s": duration}
        for test, device, start, duration in [("early", "gpu0", 0, 2),
                                              ("both", "gpu0,gpu1", 5, 5)]])
    assert browser.texts("#lanes div") == ["a/gpu070% busy", "a/gpu150% busy"]
    width = browser.evaluate("document.querySelector('canvas').clientWidth")
    painted = browser.evaluate(f"""[0.11, 0.35, 0.75].map(x => document.querySelector("canvas")
        .getContext("2d").getImageData(x * {width}, 30, 1, 1).data[3] > 0)""")
    assert painted == [True, False, True]
    browser.click("canvas", (0.11 * width, 30))
    assert browser.texts("dialog[open] code") == ["early"]


def test_a_large_pool_has_a_column_for_each_kind(browser, rrun, tmp_path):
    open_results(browser, rrun, tmp_path, (
        {"test": "t", "status": "pass" if i else "fail", "host": f"h{i:02}", "model": "AB"[i % 2]}
        for i in range(40)))
    assert browser.texts("#columns .cell") == ["A20 devices", "B20 devices"]
    assert grid(browser) == {"t": ["fail 1/20", "pass 20/20"]}
    browser.type("#filter", "h0")
    assert len(browser.texts("#columns .cell")) == 10


def test_a_large_run_draws_only_what_is_in_view(browser, rrun, tmp_path):
    open_results(browser, rrun, tmp_path, (
        {"test": f"case{i // 4}", "status": "fail" if i % 100 == 0 else "pass",
         "host": f"host{i % 4}", "started": 1e9 + i / 2000, "duration_s": 0.002}
        for i in range(20000)))
    assert browser.texts("#statuses button") == ["200 fail", "19800 pass"]
    assert browser.evaluate("document.querySelectorAll('*').length") < 2000
    browser.evaluate("""new Promise(done => {
        const grid = document.querySelector("#grid");
        grid.addEventListener("scroll", () => done());
        grid.scrollTop = grid.scrollHeight; })""")
    assert grid(browser)["case4999"] == ["pass"] * 4
    browser.click("#more")
    assert len(browser.texts("#failures .result")) == 60


def test_failures_come_first_and_a_crash_looks_unlike_a_timeout(browser, rrun, tmp_path):
    open_results(browser, rrun, tmp_path, (
        {"test": status, "status": status, "host": "a"} for status in ("pass", "crash", "timeout")))
    assert browser.evaluate("""document.querySelector("#failures").getBoundingClientRect().bottom <
                               document.querySelector("#grid").getBoundingClientRect().top""")
    for kind in (".badge", ".cell button"):
        crash, timeout = browser.evaluate(f"""["crash", "timeout"].map(status => {{
            const style = getComputedStyle(document.querySelector("{kind}." + status));
            return [style.backgroundColor, style.backgroundImage, style.borderRadius]; }})""")
        assert all(a != b for a, b in zip(crash, timeout))


@pytest.fixture
def plots(browser, rrun, tmp_path):
    """Opens a command's page, which must load nothing else and make no error."""
    def open_page(*arguments, code=0):
        rrun(*arguments, "--since", "36500d", "--html", "page.html", code=code)
        browser.open(tmp_path / "page.html")
        browser.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        assert browser.evaluate("document.querySelectorAll('.plot:empty').length") == 0
        assert len(browser.seen("Network.requestWillBeSent")) == 1
        assert not browser.seen("Runtime.exceptionThrown") + browser.seen("Log.entryAdded")
        return browser
    return open_page


def tip_at(page, selector, part):
    """What pointing at that part of a plot's width shows."""
    width = page.evaluate(f"document.querySelector({json.dumps(selector)}).clientWidth")
    page.click(selector, (part * width, 15))
    return page.texts("#tip:not([hidden])")[0].split("\n")


def test_a_month_of_trends(plots, tmp_path):
    path = shutil.copy(SOURCE / "tests/formats/history-of-a-month.sqlite", tmp_path)
    odd = "</script><b>fill"
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for table in ("tracks", "outcomes"):
            db.execute(f"UPDATE {table} SET test = ? WHERE test = 'usm/fill'", [odd])
    page = plots("trends", "--history", path)
    assert page.texts(".figure") == ["3broken", "3flaky", "2slower", "1slow host"]
    assert page.texts("#broken code") == ["kernel/spec_constants", "image/read",
                                          "reduction/atomic64"]
    assert page.texts("#flaky code")[0] == odd
    assert tip_at(page, "#broken tr:nth-child(2) .plot", 0.01)[1] == "failed 0 of 12"
    assert tip_at(page, "#broken tr:nth-child(2) .plot", 0.99)[1] == "failed 9 of 9"
    assert page.texts("#paces .legend span:not(.key)") == ["A770-c", "A770-a", "A770-b"]
    assert tip_at(page, "#paces .plot", 0.99)[1].startswith("A770-c: 1.4")
    heights = page.evaluate("""[...document.querySelector("#slower polyline").points].map(p => p.y)
                            """)
    assert len(heights) == 30 and heights[-1] < min(heights[:25])
    page.resize(420, 900)
    narrow = page.evaluate("document.querySelector('#broken td + td').clientWidth")
    page.resize(1280, 900)
    assert narrow > 300


def test_pages_with_little_to_show(plots, tmp_path):
    assert "knows of no test" in plots("trends").texts("#facts")[0]
    page = plots("trends", "--history",
                 shutil.copy(SOURCE / "tests/formats/1/home/history.sqlite", tmp_path))
    assert page.texts("#broken code") == ["fails"]
    assert "runs no daemon" in plots("usage", "--keep", 0, code=1).texts("#notices p")[0]


def test_a_month_of_usage(plots, start_agent):
    runner = start_agent(devices=[Device(f"gpu{i}", model="A770") for i in range(3)])
    runner.stop()
    shutil.copy(SOURCE / "tests/formats/ledger-1", runner.state / "ledger")
    page = plots("usage", runner.start(), "--keep", 0)
    assert page.texts("#users td") == [
        "ci", "6,000", "240 h", "30 s", "5 min", "–",
        "<b>ann</b>", "30", "15 h", "2 min", "2 min", "60 h"]
    assert page.texts("#devices td:first-child") == [f"{runner.url}/gpu{i}A770" for i in range(3)]
    assert page.texts("#devices tr:last-child td")[1:3] == ["0%", "0"]
    assert page.texts("#plots h3") == ["Time that jobs held GPUs", "Mean wait of a job",
                                       "Time that GPUs were reserved"]
    assert page.evaluate("document.querySelectorAll('#plots > .panel .bar').length") == 60
    assert tip_at(page, "#plots .plot", 0.01)[1:] == ["ci: 8 h", "<b>ann</b>: 30 min"]
