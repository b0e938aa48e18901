import retinue.a2a  # noqa: F401  (before the SDK, whose own tracing it turns off)
