"""Code that runs inside the environment under test.

It needs Python 3.9, the standard library and the package that it checks, and nothing of the rest of `lab`.
There it is imported as `_lab_guest`, so its own imports are relative.
"""
