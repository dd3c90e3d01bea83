"""Applies the releases' rules to the user's source."""
