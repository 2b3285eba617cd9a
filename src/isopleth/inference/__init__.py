"""A predictor over a whole period and domain."""
