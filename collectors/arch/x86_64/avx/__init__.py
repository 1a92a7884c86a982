"""AVX and AVX-512 for the emulator: the instructions that compilers put into ordinary code."""
