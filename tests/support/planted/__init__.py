"""Random MPI programs that are correct but for one planted fault."""
