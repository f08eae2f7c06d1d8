"""Reads and saves checkpoints without their values."""

from ..call import Package

PACKAGE = Package("checkpoints")
