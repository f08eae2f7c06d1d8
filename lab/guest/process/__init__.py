"""Starts and watches the script's processes, and reports how each one began and ended."""
