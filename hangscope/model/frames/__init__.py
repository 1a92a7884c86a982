"""What can be told of a frame from its names alone."""
