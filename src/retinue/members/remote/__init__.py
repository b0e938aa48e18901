"""`RemoteAgent`. `agent.py` takes the steps, `task.py` holds the functions that they run, and `connection.py` talks."""
