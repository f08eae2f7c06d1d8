"""Pins to a resolved, cached environment."""
