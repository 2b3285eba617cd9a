"""Classical analyses, their fits, and the frame that they share with trained ones."""
