"""File formats as inert, editable values. Knows nothing of Ray."""
