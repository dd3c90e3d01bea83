"""Facts generated from each real Ray wheel."""
