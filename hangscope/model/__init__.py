"""What the login side and the collectors share: the evidence and how it travels."""
