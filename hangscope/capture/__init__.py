"""From a job to its capture."""
