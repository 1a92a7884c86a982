"""Getting the recorder into a job's ranks. Whatever goes wrong here, the job runs unrecorded."""
