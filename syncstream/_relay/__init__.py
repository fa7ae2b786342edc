"""From a stream to a browser."""
