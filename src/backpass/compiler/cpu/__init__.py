"""The CPU back end: it writes a plan as LLVM vector code, caches the machine code and runs it."""
