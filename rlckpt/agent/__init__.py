"""The stored agent as a typed model: live views over its files, which own every edit."""
