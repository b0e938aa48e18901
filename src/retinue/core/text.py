"""Text that can be stored and sent anywhere."""


def storable(text: str) -> str:
    """The text without what databases and providers refuse: NUL characters and halves of surrogate pairs."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", " ")
