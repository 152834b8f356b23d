"""The back end for the CPU: LLVM code with explicit vectors, and the loop that calls it."""
