"""Each case runs in its own process: on a card, an assert ruins the context."""

import subprocess
import sys

CASES = ["F.embedding(i(9), w)", "F.cross_entropy(w[:1], i(7))", "w.gather(1, i(5)[None])", "w[i(4)]"]
SET_UP = """
import torch, torch.nn.functional as F
w = torch.ones(4, 3).cuda()
i = lambda n: torch.tensor([n]).cuda()
F.cross_entropy(w[:1], i(-100))
w[i(-1)]
print("set up")
"""
for case in CASES:
    code = f"{SET_UP}{case}\ntorch.cuda.synchronize()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode, case
    assert "set up" in done.stdout, (case, done.stderr[-500:])
    assert "device-side assert" in done.stderr or "[device-assert]" in done.stderr, (case, done.stderr[-500:])
print("ok")
