"""Finding notebooks and data: a user's edited copy wins over the shipped one."""

from collections.abc import Iterable
from pathlib import Path

from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.files import user_path, write_atomically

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


def available(folder: str, suffix: str = ".toml", near: Path | None = None) -> dict[str, Path]:
    """The files in `data/<folder>` by name. A user's copy takes the place of a shipped one."""
    paths: Iterable[Path] = (
        path for root in reversed(roots(near)) for path in sorted((root / "data" / folder).glob(f"*{suffix}"))
    )
    return {path.name.removesuffix(suffix): path for path in paths}


def find_run(path: Path | str) -> Path:
    """A notebook runs in its own folder, so a path such as `runs/demo` is also looked for one folder up."""
    given = user_path(path)
    return given if given.exists() or not (".." / given).exists() else ".." / given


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


def copy_shipped(folder: Path) -> tuple[int, int]:
    """Copies `data/` and `notebooks/`. Returns how many files were copied, and how many were kept."""
    paths = [path for part in ("data", "notebooks") for path in sorted((SHIPPED / part).rglob("*"))]
    names = [path.relative_to(SHIPPED) for path in paths if path.is_file()]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    missing = [name for name in names if not (folder / name).exists()]
    for name in missing:
        write_atomically(folder / name, (SHIPPED / name).read_bytes(), durable=False)
    return len(missing), len(names) - len(missing)
