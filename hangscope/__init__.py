"""Names the cause of a hang in an MPI or other multi-node job."""
