"""What runs inside a Ray environment, where rlckpt is not installed."""
