"""The `fbjax` command, and turning settings into flags. Help is printed without importing JAX."""
