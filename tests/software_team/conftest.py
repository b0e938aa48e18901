from workspace_tools.support import root  # noqa: F401
