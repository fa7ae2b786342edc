"""LLM replies: what their events add up to, and when they are whole."""
