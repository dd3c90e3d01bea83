"""Generates `rlckpt/releases/data/` from real Ray wheels: `python -m tools.facts`."""
