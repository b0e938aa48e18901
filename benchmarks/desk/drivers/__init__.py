"""One module for each framework, with its own way to hand off. `build(members, url)` returns `async ask(text)`."""
