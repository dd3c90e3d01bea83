"""A typed function and a report for each command."""
