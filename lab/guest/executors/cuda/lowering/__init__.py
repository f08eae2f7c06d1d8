"""Turns one kernel of a unit into a checked library for this CPU. `build.py` has the steps in order."""
