"""What a sample is, and what a model predicts from it."""
