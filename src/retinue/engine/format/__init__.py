"""What is stored, and what can be read from it with no I/O. Users have stored all of this, so it only grows."""
