"""Large captures, with what the ranks of a node have in common stored once."""
