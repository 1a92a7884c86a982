"""Filling in a node's records, whether from a live process, a core file or text."""
