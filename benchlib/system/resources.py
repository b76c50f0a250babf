"""Finding notebooks and data: a user's edited copy wins over the shipped one."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text, user_path, write_atomically

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries both folders inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def roots(near: Path | None = None) -> list[Path]:
    """Folders that may hold `data/` and `notebooks/`, best first. `near` is a study's or a run's folder."""
    found = []
    if near is not None:
        found.append(near.parent.parent if near.parts[-2:] == ("data", "studies") else near)
    return [*(root for root in (*found, Path.cwd()) if root != SHIPPED), SHIPPED]


def find(relative: str, near: Path | None = None) -> Path:
    """The user's copy, or else the shipped one, of a file such as `notebooks/report_ab.ipynb`."""
    for root in roots(near):
        if (root / relative).is_file():
            return root / relative
    raise BenchlibError(f"{relative} is missing from this installation of benchlib")


def notebook(name: str, near: Path | None = None) -> Path:
    """The user's copy of a shipped notebook, if it is written for this release; else the shipped one."""
    found = find(f"notebooks/{name}.ipynb", near)
    refuse_old_copy(found, name)
    return found


def refuse_old_copy(copy: Path, name: str) -> None:
    """A shipped notebook's version rises when earlier copies of it would fail or mislead."""
    shipped = SHIPPED / f"notebooks/{name}.ipynb"
    if copy != shipped and (version := _version(shipped)) and _version(copy) != version:
        raise BenchlibError(f"{copy} was copied from another release of benchlib. {upgrade_step(name)}")


def upgrade_step(name: str) -> str:
    return (
        "Rename or delete it to use the shipped notebook. To keep your edits, get a new copy with "
        f"`benchlib init DIR --notebook {name}` and make them there."
    )


def _version(path: Path) -> object:
    try:
        return json.loads(read_text(path))["metadata"].get("benchlib", {}).get("version")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BenchlibError(f"{path} is not a readable notebook: {error}") from error


def available(folder: str, suffix: str = ".toml", near: Path | None = None) -> dict[str, Path]:
    """The files in `data/<folder>` by name. A user's copy takes the place of a shipped one."""
    paths: Iterable[Path] = (
        path for root in reversed(roots(near)) for path in sorted((root / "data" / folder).glob(f"*{suffix}"))
    )
    return {path.name.removesuffix(suffix): path for path in paths}


def find_run(path: Path | str = "") -> Path:
    """`path`, or with none the newest run in `runs/`.

    A notebook runs in its own folder, such as `mine/notebooks/`, so the two above it are searched too.
    """
    folders = [Path(), Path(".."), Path("../..")]
    if path:
        places = [folder / user_path(path) for folder in folders]
        return next(filter(Path.exists, places), places[0])
    for folder in folders:
        if manifests := list(folder.glob("runs/*/run.json")):
            return max(manifests, key=lambda manifest: manifest.stat().st_mtime).parent
    raise BenchlibError("there is no run in runs/; name a run, logs or a table, or make one: benchlib demo")


def named(name: str, folder: str, suffix: str = ".toml", near: Path | None = None) -> Path:
    """The file that a user means by `name`: a path (from `near`, if given), or a name in `data/<folder>`."""
    path = (near or Path.cwd()) / user_path(name)
    if path.is_file():
        return path.resolve()
    known = available(folder, suffix, near)
    if name in known:
        return known[name]
    if name.endswith(suffix) or "/" in name:
        raise BenchlibError(f"{path}: no such file")
    raise BenchlibError(f'"{name}" is no file, and is not among the {folder}; {suggest(name, known)}')


def copy_shipped(folder: Path, notebooks: Sequence[str] = ()) -> tuple[int, int]:
    """Copies `data/` and these notebooks. Returns how many files were copied, and how many were kept."""
    known = {path.stem: path for path in (SHIPPED / "notebooks").glob("*.ipynb")}
    wanted = list(dict.fromkeys(name.removesuffix(".ipynb") for name in notebooks))
    if unknown := [name for name in wanted if name not in known]:
        raise BenchlibError(f'there is no notebook "{unknown[0]}"; {suggest(unknown[0], sorted(known))}')
    paths = [*sorted((SHIPPED / "data").rglob("*")), *(known[name] for name in wanted)]
    names = [path.relative_to(SHIPPED) for path in paths if path.is_file()]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    missing = [name for name in names if not (folder / name).exists()]
    for name in missing:
        write_atomically(folder / name, (SHIPPED / name).read_bytes(), durable=False)
    return len(missing), len(names) - len(missing)
