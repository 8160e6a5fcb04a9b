"""Graphs as ONNX. Only `builder` needs the `onnx` package, so nothing imports this early."""
