"""MPI, with its language bindings and coarray runtimes."""
