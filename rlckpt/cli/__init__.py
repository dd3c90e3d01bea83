"""Arguments in, rendered reports out."""
