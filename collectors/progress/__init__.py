"""Whether a thread or a message moved during the window."""
