"""No output lets a test's name or words reverse the text around them."""
import json

from harness import read_events, write

CONTROLS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def test_every_output_spells_them_and_json_keeps_them(rrun, agent, tmp_path):
    name = f"evil{CONTROLS}\u05d0"
    write(tmp_path / "tests.jsonl",
          json.dumps({"name": name, "command": ["sh", "-c", f"echo {CONTROLS}; false"]}) + "\n")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "out.md"}
    runs = [rrun("test", agent, "--json=out.json", "--junit=out.xml", "--html=out.html",
                 "tests.jsonl", env=github, code=1),
            rrun("test", "--list", "tests.jsonl"), rrun("show", code=None),
            rrun("show", name, code=None), rrun(agent, name, code=127)]
    files = [(tmp_path / f"out.{kind}").read_text() for kind in ("json", "xml", "html", "md")]
    for text in [run.out + run.err for run in runs] + files:
        assert "evil" in text and not set(text) & set(CONTROLS), text
    assert "\\xe2\\x80\\xae" in runs[0].out and "\u05d0" in runs[0].out
    assert read_events(tmp_path / "out.json", "result")[0]["test"] == name
