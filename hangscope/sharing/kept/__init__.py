"""Searching for names and secrets in the text that --keep-logs and --keep-source keep."""
