"""Starts a script in a uv environment, the user's own Python or a container. Each leaves the same files behind."""
