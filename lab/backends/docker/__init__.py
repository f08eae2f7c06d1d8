"""The `docker` backend. Only `engine.py` knows the Docker SDK."""
