"""What maintainers run from a checkout. None of it is in the wheel."""
