"""Redacts and packs a result for someone else, and replays an archive that someone else packed."""
