"""A policy as a neutral description: read from either stack, written as an RLModule or ONNX."""
