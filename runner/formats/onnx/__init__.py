"""Stacks as ONNX models."""
