"""Coarse fields and terrain in, fine fields out."""
