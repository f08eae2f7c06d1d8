"""The Python layer of a flash-attn release whose setup.py cannot leave out the kernels.

Such a release asks for nvcc before it does anything else, so the lab makes the wheel itself, from the source archive.
"""

import io
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from packaging.version import Version

from lab.environments.pins import Pin
from lab.environments.source_archives import source_archive
from lab.environments.uv_table import UvTable
from lab.support.cache import cached_folder, content_key
from lab.support.errors import CannotInstall, MachineFault
from lab.support.progress import Progress

PACKAGE, MODULE = "flash-attn", "flash_attn"
# Earlier releases have another extension, with other kernels.
OLDEST_CHECKED = Version("2.0.0")
FIRST_THAT_CAN_SKIP_KERNELS = Version("2.0.6")


def python_layer(name: str, pin: Pin, table: UvTable, progress: Progress) -> Pin | None:
    """A wheel without kernels, or None if the package's own build can make one."""
    if name != PACKAGE or pin.version is None or Version(pin.version) >= FIRST_THAT_CAN_SKIP_KERNELS:
        return None
    version = pin.version
    if Version(version) < OLDEST_CHECKED:
        raise CannotInstall(
            f"{PACKAGE} {version} is too old for the checker, which takes {OLDEST_CHECKED} and later; "
            "an older release can run only on a real GPU"
        )
    file = f"{MODULE}-{version}-py3-none-any.whl"

    def build(folder: Path) -> None:
        progress.stage(f"Taking the Python layer of {PACKAGE} {version} from its source")
        try:
            _write_wheel(source_archive(PACKAGE, pin, table), version, folder / file)
        except (tarfile.TarError, EOFError) as error:
            raise MachineFault(f"The source archive of {PACKAGE} {version} is damaged: {error}") from None

    def is_whole(folder: Path) -> bool:
        return zipfile.is_zipfile(folder / file)

    with cached_folder("wheels", content_key(file, pin.text), build, progress, intact=is_whole) as folder:
        return Pin(None, f"{PACKAGE} @ {(folder / file).as_uri()}")


def _write_wheel(archive: bytes, version: str, wheel: Path) -> None:
    files = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as source:
        for member in source:
            path = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            is_wanted = path.parts[:1] == (MODULE,) and path.suffix == ".py" and ".." not in path.parts
            if is_wanted and member.isfile() and (content := source.extractfile(member)):
                files[str(path)] = content.read()
    info = f"{MODULE}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {MODULE}\nVersion: {version}\n".encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"]).encode()
    with zipfile.ZipFile(wheel, "w") as written:
        for name, data in files.items():
            # An entry made from a name alone has a fixed date, so the same source gives the same wheel.
            written.writestr(zipfile.ZipInfo(name), data)
