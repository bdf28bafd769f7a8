"""Turn a trained model into one ONNX file."""
