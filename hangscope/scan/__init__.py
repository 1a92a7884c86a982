"""Looking at many running jobs at once, to tell which of them are stuck."""
