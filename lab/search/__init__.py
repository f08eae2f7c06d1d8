"""Finds the release, commit or package at fault. A search only chooses what to pass to the one runner."""
