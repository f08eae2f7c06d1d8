"""Maps each release of CUDA to the oldest NVIDIA driver that runs it."""

# NVIDIA's image for a release refuses to start on an older driver, except on some data-centre cards.
_FIRST_DRIVERS = {"12.0": 525, "12.8": 570, "12.9": 575, "13.0": 580, "13.2": 595}


def driver_for_image(cuda: str) -> int:
    """`cuda` is an environment's toolkit, such as `12.8.1`."""
    return _FIRST_DRIVERS[".".join(cuda.split(".")[:2])]


def driver_for_wheels(cuda: str) -> int:
    """Outside an image, any driver of the same major release will do."""
    return _FIRST_DRIVERS[f"{cuda.partition('.')[0]}.0"]


def branch_of(driver: str) -> int:
    return int(driver.partition(".")[0])
