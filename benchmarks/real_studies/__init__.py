"""The studies behind README.md and docs/results.md."""
