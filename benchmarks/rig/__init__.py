"""Measures frameworks against a scripted server. Importing this package imports nothing else."""
