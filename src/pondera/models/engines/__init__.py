"""Inference engines: ONNX Runtime, torch on a GPU, and sentence-transformers."""
