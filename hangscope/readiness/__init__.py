"""Checking before any hang that a job can be read, and letting it be."""
