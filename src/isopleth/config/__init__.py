"""The config's schema. Imports neither torch nor xarray."""
