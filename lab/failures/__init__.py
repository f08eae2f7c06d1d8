"""Turns tracebacks, crash dumps and sanitizer logs into `Failure` records."""
