"""OpenSHMEM."""
