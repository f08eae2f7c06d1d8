"""A git repository of a small package, made on the spot."""

import subprocess
import textwrap

# A build backend of its own, so that a build needs nothing from an index.
BACKEND = """
import os, zipfile

def build_wheel(folder, *_, **__):
    if os.path.exists("broken"):
        raise RuntimeError("this commit does not build")
    name = "toy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for place, _, files in os.walk("toy"):
            for file in files:
                if file.endswith(".py"):
                    wheel.write(os.path.join(place, file))
        wheel.writestr("toy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1.0\\n")
        wheel.writestr("toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("toy-1.0.dist-info/RECORD", "")
    return name
"""
PROJECT = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "toy/__init__.py": "def work(): pass\n",
}
BUG = {"toy/__init__.py": "def work(): raise ValueError('the bug')\n"}


class Repository:
    def __init__(self, folder, files=PROJECT):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.first = self.commit("Start", files)

    def git(self, *arguments, **settings):
        identity = ["-c", "user.name=Toy", "-c", "user.email=toy@example.org", "-c", "protocol.file.allow=always"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.folder, text=True, **settings).strip()

    def commit(self, subject, files={}):  # noqa: B006
        """A file whose text is None is removed."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(textwrap.dedent(text))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")
