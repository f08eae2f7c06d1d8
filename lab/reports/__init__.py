"""Pasted text to versions, a failure and a first repro."""
