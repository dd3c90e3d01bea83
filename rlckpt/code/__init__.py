"""The user's source files: what their expressions stand for, and edits that keep their form."""
