"""A pytest plugin that keeps a seeded sample of SAMPLE tests, and of those the ones that a line of ONLY names."""

import hashlib
import os


def pytest_collection_modifyitems(items):
    by_hash = sorted(items, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest())
    chosen = set(by_hash[: int(os.environ["SAMPLE"]) or None])
    for item in items if "RANK" in os.environ else ():
        # torch's tests of collectives are told their rank in this way when they start themselves.
        item.cls.rank = int(os.environ["RANK"])
    texts = os.environ["ONLY"].split("\n")
    items[:] = [item for item in items if item in chosen and any(text in item.nodeid for text in texts)]
