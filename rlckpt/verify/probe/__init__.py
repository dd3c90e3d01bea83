"""Code that runs inside Ray's environment: Python 3.8 and up, without rlckpt."""
