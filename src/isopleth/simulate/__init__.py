"""A toy atmosphere, and simulated instruments that observe it."""
