"""A diagnosis, rendered for people and programs."""
