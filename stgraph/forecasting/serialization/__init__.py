"""Model files, their migrations, and ONNX export."""
