"""A run's networks as ONNX files."""
