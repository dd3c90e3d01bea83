"""Migrate fresh checkpoints between releases, and prove each under real Ray.

Run `python -m tests.matrix --help` from the repository's root.
"""

import sys
from pathlib import Path

from rlckpt.verify.environments import cache_folder

ROOT = Path(__file__).resolve().parents[2]
CACHE = cache_folder().with_name("matrix")
FIXTURES = ROOT / "fixtures"

# The fixture scripts import each other by their plain names.
sys.path.append(str(FIXTURES))
