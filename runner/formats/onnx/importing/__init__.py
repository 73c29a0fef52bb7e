"""ONNX models as stacks. `conversion.py` gives the steps in order."""
