"""What `lab pack`, `lab show` and `lab replay` print."""

import json
import shlex
from pathlib import Path

from rich.filesize import decimal

from lab.cli.search_view import shown_search
from lab.cli.summaries import show_result
from lab.cli.terminal import Row, short_path, show_report, shown_progress
from lab.model.options import RunOptions
from lab.results.archive import Manifest, open_archive
from lab.results.folder import latest_folder, open_result
from lab.results.record import Result
from lab.results.summary import summarise
from lab.sharing.pack import pack
from lab.sharing.replay import replay


def pack_result(result: Path | None, output: Path | None, add: list[Path], as_json: bool) -> None:
    folder = result.parent if result and result.name == "result.json" else result or latest_folder()
    packed = pack(folder, output, add)
    if as_json:
        facts = packed.manifest.model_dump(exclude={"files", "format", "script_folder"})
        paths = {"path": str(packed.path), "comment": str(packed.comment)}
        print(json.dumps({**paths, **facts, "worth_adding": packed.worth_adding}))
        return
    rows: list[Row] = [("archive", f"{short_path(str(packed.path))} ({decimal(packed.size)})")]
    rows += [("comment", short_path(str(packed.comment))), *_manifest_rows(packed.manifest)]
    if packed.worth_adding:
        words = ["lab", "pack", short_path(str(folder)), *(["-o", str(output)] if output else [])]
        words += [word for file in (*add, *packed.worth_adding) for word in ("--add", str(file))]
        rows.append(("next", "A replay may need files of yours. If you can share them, pack again:"))
        rows.append(("next", shlex.join(words)))
    advice = "Read both first: names, data and secrets of unknown forms may remain. Then paste and attach them."
    rows.append(("next", advice))
    show_report("packed", "green", short_path(str(folder)), rows)


def show_stored(place: Path, as_json: bool) -> None:
    archive = None if place.is_dir() else open_archive(place)
    result = archive.result if archive else open_result(place)
    if as_json:
        print(json.dumps({**result.as_json(), "path": str(place.absolute())}))
    else:
        show_result(result, more=_manifest_rows(archive.manifest) if archive else ())


def replay_archive(file: Path, options: RunOptions, trust: bool, as_json: bool) -> int:
    archive = open_archive(file)
    with shown_progress() if isinstance(archive.result, Result) else shown_search() as progress:
        done = replay(archive, options, progress, trust=trust)
    if as_json:
        print(json.dumps({**done.result.as_json(), "agrees": done.agrees, "differences": done.differences}))
    else:
        then = summarise(archive.result)
        agreement = "agrees with the archive" if done.agrees else f"DISAGREES: it says {then.word}: {then.sentence}"
        differences = done.differences or ["nothing that the lab records"]
        show_result(done.result, more=[("replay", agreement), *(("differs", text) for text in differences)])
    return done.result.exit_code


def _manifest_rows(manifest: Manifest) -> list[Row]:
    removed = ", ".join(f"{kind} ({count})" for kind, count in manifest.removed.items())
    rows: list[Row] = [("removed", removed or "nothing that the lab recognises")]
    rows += [("added", name) for name in manifest.added]
    rows += [("altered", path) for path in manifest.altered]
    rows += [("check", sentence) for sentence in manifest.to_check]
    return rows + [("left out", sentence) for sentence in manifest.left_out]
