"""A hang in the program's own terms: where its ranks part, its source and its variables."""
