"""OpenMP: the GNU, LLVM and Intel runtimes."""
