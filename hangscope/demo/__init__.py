"""Small real MPI jobs that hang, to try hangscope on."""
