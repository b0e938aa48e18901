"""The kinds of step, and the one path that they all take."""
