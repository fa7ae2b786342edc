"""Subscriptions: one stream over many connections."""
