"""Capturing a job unattended, before it times out."""
