"""Resolves what a run asks for into exact packages, and installs them in a cached environment."""
