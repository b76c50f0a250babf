"""Two arms that share their code or their index tie, however broken one of them is."""

from collections.abc import Iterator
from pathlib import PurePath

from benchlib.gating.checks.arms import ArmPair
from benchlib.gating.rules import Ruling, listing
from benchlib.study.records import BuildRecord, IndexRecord


def arms_are_apart(pair: ArmPair) -> Ruling | None:
    builds = {build.arm.lower(): build for build in pair.run.all(BuildRecord)}
    faults: list[str] = []
    is_known = False
    for target in pair.targets if pair.are_builds else ():
        old, new = pair.index(target, pair.baseline), pair.index(target, pair.arm)
        # Earlier releases did not record it, and a remote server shows nothing.
        if old and new and (old.server_code or new.server_code):
            is_known = True
            for own, other in ((new, old), (old, new)):
                faults += _foreign_code(own, builds[own.arm.lower()], builds[other.arm.lower()])
                faults += _shared_data(own, other, pair)
            if old.indexer_code and old.indexer_code == new.indexer_code and _commands_differ(old, new):
                faults.append(
                    f"the arms run different servers, and both were indexed by {_names(new.indexer_code)}; "
                    'give each its own indexer with --index "ARM: COMMAND"'
                )
    if faults:
        return Ruling(
            "inconclusive",
            f"The builds were not kept apart: {listing(list(dict.fromkeys(faults)), '. Also, ')}.",
        )
    return Ruling("pass", "No arm was seen to run another's code or to share an index.") if is_known else None


def _foreign_code(index: IndexRecord, build: BuildRecord, other: BuildRecord) -> Iterator[str]:
    if in_tree := _under("{tree}", index.server_code + index.indexer_code):
        yield (
            f"{index.arm} ran {_names(in_tree)} from the tree that it was asked about; name the server's "
            "code by its full path, or under {build}"
        )
    elif build.hash == other.hash:
        return
    elif not _under("{build}", index.server_code):
        if build.origin in ("ref", "working tree"):
            yield f"the server of {index.arm} ran no code of its checkout; name its program under {{build}}"
    elif index.indexer_code and not _under("{build}", index.indexer_code):
        yield (
            f"{index.arm} was indexed by {_names(index.indexer_code)}, which is no part of its build; "
            "name the indexer under {build}"
        )


def _shared_data(index: IndexRecord, other: IndexRecord, pair: ArmPair) -> Iterator[str]:
    """The second arm may find the index there, and write nothing."""
    preset = pair.preset(other.arm)
    named = preset.model_dump_json() if preset else ""
    if shared := [
        path for path in index.written_outside if path in other.written_outside or f'{path}"' in named
    ]:
        yield f"both arms use {_names(shared)}, outside their own folders; put it under {{data}}"


def _commands_differ(old: IndexRecord, new: IndexRecord) -> bool:
    """Code under `{build}` is judged for each arm alone."""
    return old.server_code != new.server_code and not _under("{", old.server_code + new.server_code)


def _under(start: str, paths: list[str]) -> list[str]:
    return [path for path in paths if path.startswith(start)]


def _names(paths: list[str]) -> str:
    # A gate's reason may be published, and a full path names its user.
    return listing(sorted({PurePath(path).name for path in paths}))
