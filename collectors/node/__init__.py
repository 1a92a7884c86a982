"""The node: its processes, files, sockets and logs, and the order in which they are sampled."""
