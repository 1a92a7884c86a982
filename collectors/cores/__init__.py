"""Reading core files with the same readers that sample a live process."""
