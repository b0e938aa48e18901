"""Getting the right to run a run, running it, and giving it back."""
