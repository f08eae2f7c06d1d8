"""The secrets to keep out of what a command prints."""

import itertools
import os
import sys

from lab.support.secrets import Secrets


def known_secrets() -> Secrets:
    """Read the secrets from the raw command line, since an error may be printed before it has been parsed."""
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    variables, passed, command = [("words", " ".join(words))], [], None
    for flag, word in itertools.pairwise(words):
        name, equals, value = word.partition("=")
        if flag == "--command":
            command = word
        elif flag == "--env" and equals:
            variables.append((name, value))
        elif flag == "--env" and not os.path.exists(os.environ.get(name, ".")):
            # The paths that are printed must stay usable.
            passed.append(os.environ[name])
        elif name.startswith("env:"):
            variables += [(name.removeprefix("env:"), each) for each in value.split(",")]
    return Secrets(variables, passed, command).for_code()
