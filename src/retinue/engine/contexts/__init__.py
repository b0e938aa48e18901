"""The `ctx` objects that users get: thin fronts over a step."""
