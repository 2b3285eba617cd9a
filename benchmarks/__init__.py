"""Isopleth against its peers: `make bench`."""
