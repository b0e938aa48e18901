"""One module for each framework, written as its own documentation recommends. A driver defines:

- `plain(prompt, tools)`, which returns `async run() -> str`
- `streamed(prompt)`, which returns `run()`, an async iterator of text deltas
- optionally `nested(root, mid, leaf)`: like `streamed`, with the members' deltas included
- optionally `stored(prompt, tools, path)`: an async context manager that yields `run`
- optionally `async close()`
"""
