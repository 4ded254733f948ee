"""Scripts that make what the package ships. They are not installed."""
