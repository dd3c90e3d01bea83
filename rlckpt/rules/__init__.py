"""The vocabulary of release modules."""
