"""One module for each minor Ray release: what it changed since the one before."""
