"""CPython code objects as inert values: which Python wrote one, its source, and its translation."""
