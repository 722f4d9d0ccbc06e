"""The PyTorch baselines. Each is checked against upstream's recorded outputs before it is timed."""
