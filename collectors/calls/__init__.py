"""Reads the arguments of a blocked MPI call from outside the rank, on x86-64."""
