"""CPU kernels, generated as LLVM code and called from JAX. docs/kernels.md explains how they fit together."""
