"""Who waits for whom, and the one proof that a wait cannot end. It names no runtime."""
