"""A2A 1.0 over JSON-RPC. A task is a run, and its context is a session."""
