"""Models over a backbone as ONNX graphs, for OpenVINO and for the export."""
