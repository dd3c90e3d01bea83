"""Let a trained RLlib agent outlive the Ray release that saved it."""
