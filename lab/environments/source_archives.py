"""A release's source archive, from the package index."""

import hashlib
import io
import tarfile
from pathlib import Path

from lab.environments.pins import Pin
from lab.environments.uv_table import UvTable
from lab.support.errors import CannotInstall, MachineFault


def source_archive(name: str, pin: Pin, table: UvTable) -> bytes:
    # A cached run never needs this slow import.
    from lab.environments.index import PackageIndex

    index = PackageIndex(table)
    release = index.release(name, str(pin.version))
    source = next((file for file in (release.files if release else ()) if file.package_type == "sdist"), None)
    if source is None:
        raise CannotInstall(f"the package index has no source archive of {name} {pin.version}")
    content = index.download(source)
    if "--hash=" in pin.text and hashlib.sha256(content).hexdigest() not in pin.text:
        raise MachineFault(f"{source.filename} from the package index does not have its pinned hash.")
    return content


def unpack_source_archive(name: str, pin: Pin, table: UvTable, folder: Path) -> None:
    try:
        with tarfile.open(fileobj=io.BytesIO(source_archive(name, pin, table))) as archive:
            archive.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise MachineFault(f"The source archive of {name} {pin.version} is damaged: {error}") from None
