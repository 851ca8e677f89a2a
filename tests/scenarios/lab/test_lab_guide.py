"""Runs the commands of docs/lab.md, in order, with its configs."""
import re

from harness import SOURCE, write


def test_the_guides_commands_work(rrun, start_agent, tmp_path):
    guide = (SOURCE / "docs/lab.md").read_text()
    setup, *uses = re.findall(r"```sh\n(.*?)```", guide, re.S)
    users_config = re.search(r"```ini\n(.*?)```", guide, re.S)[1]
    rrun.tool("sh", "-ec", setup)
    runner = start_agent(identity=tmp_path / "gpu-a.pem", devices=["gpu0"])
    write(tmp_path / "rrun.conf", users_config.replace("tls://gpu-a.example.org", runner.url))
    rrun.tool("sh", "-ec", "".join(uses), env={"RRUN_CONFIG": tmp_path / "rrun.conf"})
    assert "ops released gpu0" in runner.log and "ops resumed the host" in runner.log
    assert "revoked" in rrun(runner, "--identity", "ci.pem", "true", code=125).err
