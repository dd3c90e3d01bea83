"""The edits of `migrate` that take an agent apart, or put one together."""
