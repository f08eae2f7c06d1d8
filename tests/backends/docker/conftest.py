"""A Docker daemon of the tests' own, on a private socket, with a base image made from Debian's packages."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.user import User, is_alive, need, wait_until

BASE_IMAGE = "lab-test-base"
# The locks need Python 3.12 or later, and Debian 13 has 3.13.
DEBIAN_RELEASE = "trixie"
# It leaves the machine's network as it is.
NO_NETWORK_SETUP = ["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"]


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.socket = folder / "docker.sock"
        self.variables = {"DOCKER_HOST": f"unix://{self.socket}", "LAB_BASE_IMAGE": BASE_IMAGE}

    def start(self):
        (self.folder / "daemon.json").write_text("{}")
        # A killed daemon's containerd dies with it, and the next would take the zombie for a living one.
        for record in self.folder.glob("exec/containerd/containerd.pid"):
            wait_until(lambda record=record: not is_alive(record.read_text()))
            record.unlink()
        places = {"--data-root": "data", "--exec-root": "exec", "--pidfile": "pid", "--config-file": "daemon.json"}
        flags = [f"{flag}={self.folder / name}" for flag, name in places.items()]
        with (self.folder / "log").open("a") as log:
            command = ["dockerd", f"--host=unix://{self.socket}", *flags, *NO_NETWORK_SETUP]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: self.process.poll() is not None or self.docker("info", check=False) is not None)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def docker(self, *arguments, check=True):
        variables = {**os.environ, **self.variables, "DOCKER_BUILDKIT": "0"}
        done = subprocess.run(["docker", *arguments], env=variables, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout[-3000:] + done.stderr
        return None if done.returncode else done.stdout

    def containers(self):
        return self.docker("ps", "--all", "--quiet").split()

    def images(self):
        return set(self.docker("images", "--format", "{{.Repository}}:{{.Tag}}", "gpu-repro-lab/*").split())


def make_base(tarball):
    """With this machine's certificates, so that it trusts the same package mirrors."""
    hooks = [
        "sync-in /usr/local/share/ca-certificates /usr/local/share/ca-certificates",
        'chroot "$1" update-ca-certificates',
    ]
    command = ["mmdebstrap", "--quiet", "--variant=minbase", "--include=ca-certificates"]
    subprocess.run([*command, *(f"--customize-hook={hook}" for hook in hooks), DEBIAN_RELEASE, tarball], check=True)


@pytest.fixture(scope="session")
def daemon():
    need(
        shutil.which("dockerd") and shutil.which("mmdebstrap"), "Docker and mmdebstrap (Debian's docker.io, mmdebstrap)"
    )
    need(os.getuid() == 0, "root, to start a Docker daemon")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="lab-dockerd-") as folder:
        started = Daemon(Path(folder))
        started.start()
        try:
            make_base(f"{folder}/base.tar")
            started.docker("import", f"{folder}/base.tar", BASE_IMAGE)
            yield started
        finally:
            started.stop()
            # A daemon leaves these mounted: after a container on the host's network, and after it was killed.
            for mount in ("exec/netns/default", "data"):
                subprocess.run(["umount", "--quiet", f"{folder}/{mount}"])


@pytest.fixture
def docker_user(user, daemon, machine_user):
    """Packages come from the local index, which has no uv, so the plain image is built beforehand."""
    if not any("/python3.12:" in image for image in daemon.images()):
        assert machine_user.run(machine_user.script("pass"), "--backend", "docker")["verdict"] == "clean"
    user.variables |= daemon.variables
    yield user
    assert daemon.containers() == []


@pytest.fixture(scope="session")
def machine_user(daemon, tmp_path_factory):
    """Someone with this machine's own index."""
    folder = tmp_path_factory.mktemp("docker")
    return User(folder, {**os.environ, **daemon.variables, "LAB_CACHE_DIR": str(folder / "cache")})
