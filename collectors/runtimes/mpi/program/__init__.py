"""What the program's own code says of its MPI calls."""
