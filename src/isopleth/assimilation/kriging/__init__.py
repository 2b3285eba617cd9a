"""The analysis from stations alone: regression kriging at any place, and a small network that corrects it."""
