"""Scores from addable sums, and their intervals."""
