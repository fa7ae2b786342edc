"""Waiting for items under time limits. Nothing here knows HTTP or any format."""
