"""What the Snakefile needs: the stages, and which of them are stale."""
