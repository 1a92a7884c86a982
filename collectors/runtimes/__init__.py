"""One package for each."""
