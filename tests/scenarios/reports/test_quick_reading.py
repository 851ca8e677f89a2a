"""What keeps a suite's output short and safe to read."""
import json

from harness import write


def test_retries_that_crash_alike_print_once(rrun, agent, tmp_path):
    write(tmp_path / "t.txt", "sh -c 'echo last$((1+1))words; kill -SEGV $$'\n")
    run = rrun.test(agent, "--retries", 2, "t.txt", code=1)
    assert (run.out.count("last2words"), run.out.count("evidence:")) == (1, 1)
    assert run.out.count("crash, like attempt 1") == 2
    result, = run.results
    assert all(attempt["stdout"] in run.out and attempt["evidence"]
               for attempt in [*result["earlier"], result])


def test_a_list_escapes_names_as_results_do(rrun, tmp_path):
    write(tmp_path / "t.jsonl", json.dumps({"name": "a\x1b\n##[error]b", "command": ["true"]}))
    assert rrun("test", "--list", "t.jsonl").out == "a\\x1b\\x0a#\\x23[error]b\n"
