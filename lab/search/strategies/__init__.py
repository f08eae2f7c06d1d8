"""Chooses what to probe next from the verdicts so far. Nothing here runs, reads or writes anything."""
