"""What is known of the libraries that call MPI for a program: one TOML file each."""
