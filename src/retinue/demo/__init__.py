"""What `retinue ui --demo` shows: scripted members of every kind, and runs of them that end in every way."""
