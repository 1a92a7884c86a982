"""Small real MPI and Python jobs that hang, to try hangscope on."""
