"""The forecast task, and the frozen forecasts that other tasks run."""
