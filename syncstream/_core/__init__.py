"""Waiting: streams, their limits, and the ways to stop them. Knows no HTTP and no format."""
