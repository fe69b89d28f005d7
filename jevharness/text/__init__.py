"""Words, sentences and values in text of any script."""
