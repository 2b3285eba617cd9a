"""Classical downscaling methods."""
