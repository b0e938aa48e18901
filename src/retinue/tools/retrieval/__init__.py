"""One search engine, and the three toolsets that it serves: ToolSearch, Knowledge and Memory."""
