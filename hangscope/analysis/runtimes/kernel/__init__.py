"""Waits in the kernel: for locks, pipes, threads, children, disks and connections."""
