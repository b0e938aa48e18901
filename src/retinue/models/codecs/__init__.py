"""One pure encoder and decoder for each API. Nothing here does I/O."""
