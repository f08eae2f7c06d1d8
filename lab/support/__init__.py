"""Plumbing that every other folder uses: errors, paths, the cache, progress and secrets."""
