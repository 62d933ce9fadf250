"""Finding the slice behind a low mode."""
