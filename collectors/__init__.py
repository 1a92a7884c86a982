"""The program that runs on a compute node. It records and never judges."""

import gc

gc.set_threshold(100_000)  # its imports alone would set off dozens of collections
