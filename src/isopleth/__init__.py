"""Isopleth."""
