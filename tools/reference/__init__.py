"""The manual's reference pages, made from the rules. `python -m tools.reference` writes them."""
