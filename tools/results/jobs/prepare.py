# /// script
# dependencies = ["transformers==5.3.0", "pyarrow"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# ///
"""Fills the working directory with the jobs of this folder, their models, and sixteen made-up chats.

The models have their published dimensions. Their weights are sparse files of zeros, and their tokenizers are made up.

    lab run tools/results/jobs/prepare.py --device cpu
"""

import json
import shutil
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[2]))

from tests.hub_models import MODELS, make  # noqa: E402

for name in ("Qwen/Qwen3.5-9B", "Qwen/Qwen3.5-35B-A3B"):
    make(Path(name), MODELS[name])


def chat(number: int) -> dict[str, list[dict[str, str]]]:
    # From transformers 5.3 on, verl 0.7.1 fails on a batch in which only some chats have messages of equal length.
    question, answer = f"What is {number} plus {number}?", f"It is {2 * number}." + " Yes." * (8 + number % 5)
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


chats = list(map(chat, range(16)))
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(chats), "chats.parquet")
Path("chats.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in chats))
for job in ("qwen35-4bit.py", "swift-sft.sh", "verl-sft.sh"):
    shutil.copy(HERE / job, job)
