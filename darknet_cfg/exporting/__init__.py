"""ONNX files for other runtimes: layouts, float16, int8, and reading them back."""
