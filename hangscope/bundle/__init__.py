"""A capture as a file."""
