"""Reads the text files that people write: their encodings, and Markdown with YAML front matter."""
