"""Events to a message, one LLM format to a file. Nothing here does I/O or reads a clock."""
