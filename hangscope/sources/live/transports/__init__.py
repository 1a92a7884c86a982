"""Ways to start a command on a node."""
