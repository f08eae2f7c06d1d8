"""Whether a run gets the virtual GPU, and how many cards it then has."""

import re

from packaging.version import Version

from lab.environments.torch_builds import TorchBuild
from lab.guest.protocol.settings import MOST_CARDS, OLDEST_TORCH

OLDEST_CUDA = 12

# The flags with which torchrun, accelerate, DeepSpeed and MPI are told how many processes to start.
_PROCESS_COUNT = re.compile(
    r"(?:--nproc(?:[-_]per[-_]node)?|--num[-_]processes|--num[-_]gpus|\bmpi(?:run|exec)\b[^|;&]*? -np?)[= ]+(\d{1,4})\b"
)


def why_unsupported(torch: TorchBuild) -> str | None:
    """What keeps this torch from running on the virtual GPU, as a clause. None if nothing does."""
    if torch.cuda is None:
        return f"torch {torch.version} is not a CUDA build"
    if Version(torch.version).release < Version(OLDEST_TORCH).release:
        return f"torch {torch.version} is older than {OLDEST_TORCH}"
    if torch.cuda < OLDEST_CUDA:
        return f"torch {torch.version} is built for CUDA {torch.cuda}, which is older than {OLDEST_CUDA}"
    return None


def cards_for_launchers(command: str) -> int:
    """One card for each process that the command's launcher starts, or 0 if it does not say how many.

    Some launchers count the cards before they start anything, so the number must be known from the beginning.
    """
    return min(max(map(int, _PROCESS_COUNT.findall(command)), default=0), MOST_CARDS)
