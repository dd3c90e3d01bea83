"""What takes more than one rule of the vocabulary to say, by subject."""
