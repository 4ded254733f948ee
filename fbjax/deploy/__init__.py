"""ONNX graphs, int8, OpenVINO and the export's files. They need the extra `photos` or `onnx`."""
