"""Source and target, the registry, and the plan."""
