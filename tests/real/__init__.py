"""Tests against other programs. Each starts its own, and skips where the program is missing."""
