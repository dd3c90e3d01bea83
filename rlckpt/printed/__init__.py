"""The programs that rlckpt writes for the user to run."""
