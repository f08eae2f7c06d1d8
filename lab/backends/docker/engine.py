"""The Docker daemon, through its SDK. Whatever goes wrong here is the machine's fault, and never a verdict."""

import io
import os
import re
import socket
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest, LogConfig, Mount
from docker.utils.socket import frames_iter

from lab.backends.docker.faults import DaemonGone, DockerUnusable, GpuNotPassed, NoNvidiaRuntime
from lab.environments.dockerfile import LABEL
from lab.support.errors import MachineFault
from lab.support.progress import Progress

REPOSITORY = "gpu-repro-lab"
# uv's caches: for the user's own packages, and for those of replayed archives.
VOLUMES = (f"{REPOSITORY}-uv", f"{REPOSITORY}-uv-replays")
# For a daemon's first answer; one that is stuck must not hold up `auto` for long.
CONNECT_SECONDS = 10

_NO_GPU_DRIVER = re.compile(r"could not select device driver|no known GPU vendor|unresolvable CDI devices")
FIRST_GPU = ("0",)
# A container that has a GPU has one of these. The second is WSL's.
GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
# The exit code of Docker's init for a file that is there, but is no program.
_NOT_EXECUTABLE = 126


@dataclass(frozen=True)
class Container:
    """What to run in a container. By default it has no network, a read-only filesystem, and no rights."""

    image: str
    command: Sequence[str]
    user: str = "65534:65534"
    variables: Mapping[str, str] = field(default_factory=dict)
    read_only_folders: Mapping[str, Path] = field(default_factory=dict)
    writable_folders: Mapping[str, Path] = field(default_factory=dict)
    memory: int | None = None
    gpus: Sequence[str] = ()
    folder: str = "/tmp"
    has_network: bool = False


@dataclass(frozen=True)
class Ending:
    """How a container ended."""

    code: int
    output: str
    out_of_memory: bool = False


@contextmanager
def _faults_explained() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        explanation = str(error.explanation or error)
        if _NO_GPU_DRIVER.search(explanation):
            raise NoNvidiaRuntime from None
        if "bind source path does not exist" in explanation:
            raise MachineFault(
                "The Docker daemon cannot see this machine's files. Use a daemon on this machine, or --backend venv."
            ) from None
        raise MachineFault(f"Docker refused: {explanation}") from None
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError):
        raise DaemonGone from None


class Engine:
    """A connection to the Docker daemon."""

    def __init__(self) -> None:
        try:
            self._api: Any = docker.from_env(timeout=CONNECT_SECONDS).api
            self._info = self._api.info()
        except (DockerException, requests.RequestException) as error:
            if "Permission denied" in str(error):
                remedy = "Run `sudo usermod -aG docker $USER` and log in again"
                raise DockerUnusable("You may not use Docker's socket", remedy) from None
            remedy = "Install Docker or start it (`sudo systemctl start docker`), or check DOCKER_HOST"
            raise DockerUnusable("No Docker daemon answers", remedy) from None
        # Committing or removing gigabytes can take minutes.
        self._api.timeout = 3600

    @property
    def version(self) -> str:
        return str(self._info["ServerVersion"])

    @property
    def memory(self) -> int:
        return int(self._info["MemTotal"])

    @property
    def data_folder(self) -> Path:
        return Path(self._info["DockerRootDir"])

    def can_pass_gpus(self, gpus: Sequence[str] = FIRST_GPU) -> bool:
        try:
            self.require_gpus(gpus)
        except DockerUnusable:
            return False
        return True

    def require_gpus(self, gpus: Sequence[str] = FIRST_GPU, image: str | None = None) -> None:
        """Raises DockerUnusable unless a container starts and has the driver's device. Podman may start it without.

        An image with no programs will do, since trying to execute the device tells whether it is there.
        """
        image = image or self._empty_image()
        try:
            if any(self.run(Container(image, [device], gpus=gpus)).code == _NOT_EXECUTABLE for device in GPU_DEVICES):
                return
        except (DaemonGone, DockerUnusable):
            raise
        except MachineFault as fault:
            raise GpuNotPassed(" ".join(str(fault).split())[-300:]) from None
        raise GpuNotPassed("the container started without it")

    @_faults_explained()
    def _empty_image(self) -> str:
        image = f"{REPOSITORY}/empty:latest"
        if self.image_id(image) is None:
            self._api.import_image_from_data(_tar({}).read(), repository=image.partition(":")[0])
        return image

    @_faults_explained()
    def image_id(self, image: str) -> str | None:
        try:
            return str(self._api.inspect_image(image)["Id"])
        except NotFound:
            return None

    @_faults_explained()
    def build(
        self, tag: str, files: Mapping[str, bytes], stage: str, arguments: Mapping[str, str], progress: Progress
    ) -> None:
        steps = self._api.build(
            fileobj=_tar(files), custom_context=True, tag=tag, target=stage, buildargs=dict(arguments),
            network_mode=self._network(arguments), rm=True, forcerm=True, decode=True,
        )  # fmt: skip
        lines: list[str] = []
        for message in steps:
            if message.get("status") == "Pull complete":
                progress.detail(f"Pulled layer {message.get('id')}")
            for line in filter(str.strip, re.sub(r"\x1b\[\d*m", "", message.get("stream", "")).splitlines()):
                lines.append(line)
                progress.detail(line[:200])
            if "error" in message:
                raise MachineFault(_failed_build(tag, lines, message["error"]))
        if self.image_id(tag) is None:
            raise DaemonGone

    @_faults_explained()
    def run(self, container: Container) -> Ending:
        settings = {
            "network_mode": self._network({}) if container.has_network else "none",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            # Triton loads the libraries that it builds here.
            "tmpfs": {"/tmp": "rw,exec,mode=1777"},
        }
        if container.memory:
            # DataLoader workers and NCCL need far more shared memory than Docker's 64 MB.
            limits = {"mem_limit": container.memory, "memswap_limit": container.memory}
            settings |= {**limits, "shm_size": container.memory // 2}
        if container.gpus:
            settings["device_requests"] = [DeviceRequest(device_ids=list(container.gpus), capabilities=[["gpu"]])]
        with self._started(container, settings) as (_, stream, events):
            output = b"".join(chunk[-4096:] for _, chunk in frames_iter(stream, tty=False))  # type: ignore[no-untyped-call]
            return _ending(events, "die", output)

    @_faults_explained()
    def extend(
        self, container: Container, tag: str, volume: str, cache_at: str, on_line: Callable[[str], None]
    ) -> Ending:
        """Run the command with a network and a lasting cache, and keep the outcome as an image if it succeeds."""
        self._api.create_volume(volume, labels={LABEL: ""})
        settings = {"network_mode": self._network(container.variables), "mounts": [Mount(cache_at, volume)]}
        # `cat` holds the container open for the commit. The variables go to the command alone, not the image.
        holder = Container(container.image, ["cat"], container.user, read_only_folders=container.read_only_folders)
        with self._started(holder, settings) as (name, _, events):
            command = self._api.exec_create(name, list(container.command), environment=dict(container.variables))
            output = b""
            with closing(self._api.exec_start(command, stream=True)) as chunks:
                for chunk in chunks:
                    output += chunk
                    for line in chunk.decode(errors="replace").splitlines():
                        on_line(line)
            ending = _ending(events, "exec_die", output)
            if ending.code == 0:
                repository, _, version = tag.partition(":")
                self._api.commit(name, repository, version, conf={"Entrypoint": [""], "Cmd": ["bash"]})
            return ending

    @contextmanager
    def _started(self, container: Container, settings: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        """If the lab is killed outright, the container's input closes, so it ends and the daemon removes it."""
        mounts = [
            Mount(target, str(source), "bind", read_only=folders is container.read_only_folders)
            for folders in (container.read_only_folders, container.writable_folders)
            for target, source in folders.items()
        ]
        settings = {**settings, "mounts": [*mounts, *settings.get("mounts", ())]}
        host = self._api.create_host_config(init=True, auto_remove=True, log_config=LogConfig(type="none"), **settings)
        name = f"{REPOSITORY}-{os.urandom(6).hex()}"
        is_offline = settings["network_mode"] == "none"
        with ExitStack() as cleanup:
            cleanup.callback(self._remove, name)
            self._api.create_container(
                container.image, name=name, entrypoint=list(container.command), command=[], user=container.user,
                environment=dict(container.variables), working_dir=container.folder, labels={LABEL: ""},
                stdin_open=True, host_config=host, use_config_proxy=not is_offline,
                # Without a network no other name resolves, and torchrun would wait for its own host for ever.
                hostname="localhost" if is_offline else None,
            )  # fmt: skip
            events = cleanup.enter_context(closing(self._api.events(filters={"container": name}, decode=True)))
            stream = self._api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            cleanup.callback(_hang_up, stream)
            self._api.start(name)
            yield name, stream, events

    def _remove(self, name: str) -> None:
        with suppress(DockerException, requests.RequestException):
            with suppress(APIError):  # The daemon may be removing it already.
                self._api.remove_container(name, force=True)
            deadline = time.monotonic() + 30
            while time.monotonic() < deadline and self._api.inspect_container(name):
                time.sleep(0.02)

    def _network(self, variables: Mapping[str, str]) -> str:
        """The host's network where Docker has no other, or where the index is on this machine."""
        is_local = any(re.search(r"[/@](localhost|127\.0\.0\.1)\b", value) for value in variables.values())
        return "host" if is_local or not self._api.networks(names=["bridge"]) else "default"

    @_faults_explained()
    def holdings(self) -> dict[str, int]:
        """The lab's images and its volume, with the bytes that removing each would free at least."""
        usage = self._api.df()
        images = [image for image in usage["Images"] or () if any(map(_is_ours, image["RepoTags"] or ()))]
        sizes = {}
        for image in images:
            # An image of packages lies on an environment's image, whose bytes are counted there.
            parent = next((other for other in images if other["Id"] == image["ParentId"]), {"Size": 0})
            sizes.update(dict.fromkeys(filter(_is_ours, image["RepoTags"]), image["Size"] - parent["Size"]))
        volumes = (volume for volume in usage["Volumes"] or () if volume["Name"] in VOLUMES)
        return {**sizes, **{volume["Name"]: max(0, volume["UsageData"]["Size"]) for volume in volumes}}

    @_faults_explained()
    def discard(self, holding: str) -> bool:
        """Remove an image. Returns False if it is in use."""
        try:
            (self._api.remove_image if ":" in holding else self._api.remove_volume)(holding)
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
            return error.status_code == 404
        return True

    @_faults_explained()
    def discard_leftovers(self) -> None:
        """Remove what a failed build or a dead daemon has left."""
        for container in self._api.containers(all=True, filters={"name": f"^{REPOSITORY}-", "status": "exited"}):
            self._remove(container["Id"])
        self._api.prune_images({"label": LABEL, "dangling": True})


def _is_ours(tag: str) -> bool:
    return tag.startswith(f"{REPOSITORY}/")


def _ending(events: Any, last_action: str, output: bytes) -> Ending:
    """The events tell a kill for memory from any other, also of a child, and after the container is removed."""
    out_of_memory = False
    for event in events:
        out_of_memory |= event["Action"] == "oom"
        if event["Action"] in (last_action, "die"):
            code = int(event["Actor"]["Attributes"]["exitCode"])
            code = code if event["Action"] == last_action else code or 137
            return Ending(code, output.decode(errors="replace"), out_of_memory)
    raise DaemonGone


def _hang_up(stream: Any) -> None:
    with suppress(OSError):
        cast(socket.socket, getattr(stream, "_sock", stream)).shutdown(socket.SHUT_RDWR)
    stream._response.close()


def _tar(files: Mapping[str, bytes]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    buffer.seek(0)
    return buffer


def _failed_build(tag: str, lines: list[str], error: str) -> str:
    step = max((number for number, line in enumerate(lines) if line.startswith("Step ")), default=0)
    if not lines or " : FROM " in lines[step]:
        return (
            f"The base image of {tag} cannot be pulled: {error}. Check that Docker can reach its registry, "
            "or name an image that you have in LAB_BASE_IMAGE."
        )
    output = [line for line in lines[step + 1 :] if not re.match(r" --->|Removing intermediate", line)]
    return "\n  ".join(
        [
            f"Building {tag} failed at {lines[step][:80]}",
            *(output[-8:] or [error]),
            "Check Docker's network and disk. A base in LAB_BASE_IMAGE must be Debian or Ubuntu, and trust your index.",
        ]
    )
