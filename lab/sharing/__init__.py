"""A result, on its way to someone else and back."""
