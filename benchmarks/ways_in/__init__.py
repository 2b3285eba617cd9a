"""Every command and Python function, on a small and a large input, beside the obvious other way."""
