"""Choosing the culprits of a deadlock by the smallest repair, as docs/culprits.md explains."""
