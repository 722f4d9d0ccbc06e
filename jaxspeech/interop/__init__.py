"""Foreign file formats. Nothing here knows a model family, or runs code from a file."""
