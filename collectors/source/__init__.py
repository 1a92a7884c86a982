"""The program's source files: the lines around a frame, and the loops and branches there."""
