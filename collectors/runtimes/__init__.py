"""One reader for each runtime in which a process can wait. See `interface` and `registry`."""
