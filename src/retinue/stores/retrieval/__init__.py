"""The tables of Knowledge and Memory, on any store."""
