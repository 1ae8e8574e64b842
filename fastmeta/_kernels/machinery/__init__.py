"""What all kernels share: compiling, caching, vector instructions and threads."""
