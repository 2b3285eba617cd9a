"""What the tasks share: predictors, methods, model files, losses, and checks of input and output."""
