"""Speed and memory, beside the peers."""

import sys
from pathlib import Path

# They use the tests' servers and sounds.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
