"""Ray environments, and the probe that runs inside one."""
