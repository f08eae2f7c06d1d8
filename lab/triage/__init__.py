"""Reads a pasted report: its failure, its versions, and a first draft of a repro."""
