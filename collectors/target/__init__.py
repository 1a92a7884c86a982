"""A process's memory, mappings, files and registers, and an emulator on a copy of them."""
