"""How the ranks of a running job spend their time, and what keeps them from their CPUs."""
