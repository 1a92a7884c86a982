"""Reads a Python interpreter's stacks from outside."""
