"""What is settled before TensorFlow is needed: the request, the plan, and which images a run had."""
