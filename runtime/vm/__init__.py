"""The bytecode and its vectorized interpreter."""
