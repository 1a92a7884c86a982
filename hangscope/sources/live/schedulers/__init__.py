"""From a job id to its nodes and processes: one adapter for each batch scheduler."""
