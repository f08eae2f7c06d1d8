"""The ways in which Docker itself can fail, each with what the user can do about it."""

from lab.support.errors import MachineFault


class DockerUnusable(MachineFault):
    """Docker cannot do the job on this machine. `lab doctor` shows the finding and the remedy apart."""

    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(f"{finding}. {remedy}; or use --backend venv.")
        self.finding, self.remedy = finding, remedy


class NoNvidiaRuntime(DockerUnusable):
    """Docker works, but cannot give a container a GPU."""

    def __init__(self) -> None:
        super().__init__(
            "Docker cannot pass a GPU through: it has no NVIDIA runtime",
            "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker` and "
            "restart Docker",
        )


class GpuNotPassed(DockerUnusable):
    """Docker was asked for a GPU, and the container did not start or did not get it."""

    def __init__(self, why: str) -> None:
        remedy = "Check that `docker run --rm --gpus all ubuntu nvidia-smi` works"
        if "unsatisfied condition" in why:
            remedy = "Install a driver as new as the image's CUDA"
        super().__init__(f"Docker cannot pass a GPU through: {why}", remedy)


class DaemonGone(MachineFault):
    """The daemon answered at first, and then stopped."""

    def __init__(self) -> None:
        super().__init__(
            "The Docker daemon stopped answering. Start it again (`sudo systemctl start docker`) and rerun."
        )
