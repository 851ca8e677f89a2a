"""The benchmarks of './dev bench'. docs/performance.md says how to read them."""
import sys
from pathlib import Path

# The scenarios' private sshd serves here too.
sys.path.append(str(Path(__file__).parents[1] / "scenarios/hosts"))
