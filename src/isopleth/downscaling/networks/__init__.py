"""Networks that downscale."""
