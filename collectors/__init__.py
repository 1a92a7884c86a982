"""The program that runs on a compute node. It records and never judges."""
