"""Reads a blocked MPI call from outside the rank."""
