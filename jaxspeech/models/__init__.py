"""One folder per model family, and what the families share."""
