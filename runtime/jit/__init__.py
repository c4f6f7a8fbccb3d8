"""Kernel decorators, the kernel cache and LLVM intrinsics."""
