"""Runs one repro in one environment, reads what happened, and decides the verdict."""
