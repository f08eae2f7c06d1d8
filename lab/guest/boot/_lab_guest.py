"""Exposes the guest's folder as a package, under a name that no user's module has."""

import os

__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
