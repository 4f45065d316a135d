"""Where a run reports: a CSV file, TensorBoard and Weights & Biases."""
