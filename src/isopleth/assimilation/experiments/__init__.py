"""Experiments on a trained assimilation model. They make predictions, and the verifier scores them."""
