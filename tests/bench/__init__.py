"""The benchmarks of './dev bench'. docs/performance.md says how to read them."""
import sys
from pathlib import Path

# The scenarios' private sshd, their images and their ledgers serve here too.
sys.path += [str(Path(__file__).parents[1] / "scenarios" / area)
             for area in ("hosts", "images", "limits")]
