"""`rrun why` on a test whose cudaMalloc fails because another test has taken the memory."""
import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from kit import Host, Unavailable, check, run, runner, suite_results
from parts.memory import MIB, SOURCE


def explain(*arguments: object) -> tuple[dict[str, Any], str]:
    """The event that explains usm/fill, and all of the call for people."""
    done = run("rrun", *arguments, "--why-limit", "40s", "--json", "-", code=None)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    found = [event for event in events if event["event"] == "why" and event["test"] == "usm/fill"]
    assert found, f"{arguments} explained nothing:\n{done.stderr[-1500:]}\n{done.stdout[-2000:]}"
    event = found[0]
    return event, f"{event['finding']}, {event['runs']} runs, {done.seconds:.1f} s: {event['text']}"


@check
def why(_: Host) -> str:
    if not shutil.which("nvcc"):
        raise Unavailable("nvcc is not installed")
    if not Path("allocate").exists():
        Path("allocate.cu").write_text(SOURCE)
        run("nvcc", "-o", "allocate", "allocate.cu")
    with runner("why", shares=3) as host:
        [device] = json.loads(run("rrun", "hosts", *host, "--json", "-").stdout)["devices"]
        most = device["memory_bytes"] // MIB * 6 // 10
        # usm/fill gets the share of the pause, by when the other two have their memory.
        tests = {"usm/huge_alloc": f"./allocate {most} 3000", "usm/small": "./allocate 256 3000",
                 "pause": "sleep 2", "usm/fill": f"./allocate {most} 0"}
        Path("why.jsonl").write_text("".join(
            json.dumps({"name": name, "command": shlex.split(command)}) + "\n"
            for name, command in tests.items()))
        # Told that they need next to nothing, the runner lets them meet.
        suite = [*host, "--gpu-memory", "1B", "why.jsonl"]
        live, live_text = explain("test", "--why", *suite)
        recorded, recorded_text = explain("why", *host, f"{live['job']}@{host[1]}")
        text = f"--why: {live_text}\nrrun why JOB@HOST: {recorded_text}"
        for event in (live, recorded):
            assert (event["finding"], event["culprits"]) == ("neighbour", ["usm/huge_alloc"]), text
        Path("why.rules").write_text(live["text"].split("to keep them apart:")[1].splitlines()[0])
        results, _seconds = suite_results(suite, "--expect", "why.rules", code=0)
    assert results["usm/fill"]["attempts"] == 1, f"{text}\nwith the rule: {results['usm/fill']}"
    return f"{text}\nwith that rule, usm/fill passes at its first attempt"
