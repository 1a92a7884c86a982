"""Finding and reading a rank's requests, with layouts that are learned once a node."""
