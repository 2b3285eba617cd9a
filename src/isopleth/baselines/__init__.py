"""Classical methods, behind the same predictor interface as the models."""
