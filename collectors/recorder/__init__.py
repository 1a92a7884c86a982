"""The library that `hangscope run --record` preloads into a job, and the reader of its memory."""
