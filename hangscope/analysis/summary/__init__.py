"""The parts of a diagnosis beside its findings: the verdict, the groups, the ranks, the gaps."""
