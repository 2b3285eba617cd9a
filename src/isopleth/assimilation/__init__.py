"""Assimilation: a background and observations in, an analysis and its error out."""
