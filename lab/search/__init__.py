"""Searches. Each only chooses what to pass to the one runner."""
