"""The subset of Python that native routines are written in, and its translator to LLVM IR."""
