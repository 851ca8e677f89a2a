"""The commands of the guide for a CI job, on a pool with two kinds of device."""
import re

from harness import SOURCE, Device, write


def test_the_guides_commands_work(rrun, lab, start_agent, tmp_path):
    page = (SOURCE / "docs/ci.md").read_text()
    config, = re.findall(r"```ini\n(.*?)```", page, re.DOTALL)
    for name in ("gen12-a", "dg2-b"):
        runner = start_agent(devices=[Device(name, features=name)])
        config = config.replace(f"tls://{name}.example.org", runner.url)
    write(tmp_path / "rrun.conf", config)

    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        broken_on = "dg2-b" if "--write-expect" in block else "nothing"
        write(tmp_path / "build/CTestTestfile.cmake",
              f'add_test(bindless/image sh -c "test $RRUN_DEVICE != {broken_on}")\n')
        rrun.tool("sh", "-ec", block, env={"RRUN_IDENTITY": lab.user()})
    assert "bindless/image" in (tmp_path / "junit.xml").read_text()
    assert (tmp_path / "expected.rules").read_text() == "xfail  bindless/image  if dg2-b  # fail\n"
