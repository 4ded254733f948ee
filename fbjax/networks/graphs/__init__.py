"""A backbone's looks as ONNX graphs, in float32 or int8. A CPU runs them, and so does an export."""
