"""Networks that analyse."""
