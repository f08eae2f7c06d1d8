"""Chooses which of a job's environment variables go into the header of a script."""

import re
from dataclasses import dataclass

from lab.backends.local import INHERITED
from lab.run.job import Job

_SWITCH = re.compile(r"(?i)-?\d{1,5}|true|false|yes|no|on|off")
_OF_THE_GPU_STACK = re.compile(r"(TRITON|TORCH|PYTORCH|CUDA|CUBLAS|CUDNN|NCCL|FLA|FLASH|LIGER|VLLM|SGLANG|LAB)\w+")
_OPTIONS = re.compile(r"[\w:,.;+= -]{0,100}")


@dataclass(frozen=True)
class JobVariables:
    """The variables of the job's header and of `--env`, sorted by whether a script may hold them."""

    settings: dict[str, str]
    """Switches, and options of the GPU's libraries. They say nothing of the user, so they are always written."""
    if_needed: dict[str, str]
    """Other values that the user spelled out."""
    withheld: list[str]
    """Secrets, and text that was passed through. They are never written."""
    of_the_machine: set[str]
    """The names of machine-specific variables, such as CUDA_VISIBLE_DEVICES."""

    @classmethod
    def of(cls, job: Job) -> "JobVariables":
        passed, secrets = job.options.env.passed_through, job.secrets
        variables = cls({}, {}, [], set())
        for name, value in {**job.repro.lab.env, **passed, **job.options.env.given}.items():
            is_typed = name not in passed or name in job.options.env.given
            if name in INHERITED:
                variables.of_the_machine.add(name)
            elif secrets.are_in(f"{name}={value}"):
                variables.withheld.append(name)
            elif _SWITCH.fullmatch(value) or (is_typed and _is_an_option(name, value)):
                variables.settings[name] = value
            elif is_typed:
                variables.if_needed[name] = value
            else:
                variables.withheld.append(name)
        return variables


def _is_an_option(name: str, value: str) -> bool:
    is_an_address = re.search("HOST|ADDR|_IP", name)
    return bool(_OF_THE_GPU_STACK.fullmatch(name) and _OPTIONS.fullmatch(value)) and not is_an_address
