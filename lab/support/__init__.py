"""Plumbing that every other folder uses: errors, paths, the cache, inputs, outputs, progress and secrets."""
