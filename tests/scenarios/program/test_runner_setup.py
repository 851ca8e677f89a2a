"""The harness's runners are as remote as the other scenarios assume."""
from pathlib import Path

from harness import SOURCE, write


def test_agents_cannot_see_the_controllers_files(agents, tmp_path):
    for path in (write(tmp_path / "input"), SOURCE / "CMakeLists.txt"):
        for agent in agents:
            assert Path(f"/proc/{agent.pid}/root/usr").exists()
            assert not Path(f"/proc/{agent.pid}/root{path}").exists()
