"""Reading the lines of a log: their prefixes, and the known messages of runtimes in them."""
