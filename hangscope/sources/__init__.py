"""Where evidence comes from. Each source turns its own kind into a capture."""
