"""Why a job that runs is slow or gets nowhere, and since when one that does not has stood still."""
