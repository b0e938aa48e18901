"""Reading stored runs and sessions."""
