"""Evidence from a running job: which nodes, how to reach them, and the talk with them all."""
