"""The processes of a job: their launches, their states, and how they differ."""
