"""Finding, reading and safely writing folders, local or remote."""
