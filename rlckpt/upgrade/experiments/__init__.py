"""Tune experiments: listing their trials, picking a checkpoint, and migrating their state."""
