"""Matching a running program to the journal of its earlier attempts."""
