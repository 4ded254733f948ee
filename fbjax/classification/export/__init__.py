"""A classifier as ONNX files, and what runs them without JAX."""
