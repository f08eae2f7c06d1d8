"""Text to Failure, whether the text is the lab's own log or a pasted report."""
