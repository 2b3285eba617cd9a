"""A downscaler of stations at places that have no record."""
