"""The pools of concurrent.futures and multiprocessing."""
