"""A function for each kind of ONNX operation. It adds layers to a sketch, and returns a view of the result."""
