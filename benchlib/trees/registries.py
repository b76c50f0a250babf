"""Source from npm and PyPI, through the user's own registry settings. Runs no code of the package's."""

import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from ast import literal_eval
from contextlib import suppress
from pathlib import Path

from uv import find_uv_bin

from benchlib.study.sources import parse_source
from benchlib.system.cache import require_space
from benchlib.system.environment import scrub, user_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.trees import git

MAX_ARCHIVE_BYTES = 20 * 2**30
MAX_ARCHIVE_FILES = 2_000_000


def newest_version(package: str) -> str:
    """The version that `npm:...` or `pypi:...` means today, or the commit that `GIT_URL#REF` does."""
    source = parse_source(package)
    if source.kind == "git":
        url, _, ref = package.partition("#")
        return git.resolve(url, ref) or ref
    if source.exact_version:
        return source.exact_version
    what, env = f"looking up {package}", user_environment()
    if source.kind == "npm":
        listing = run_command(["npm", "view", "--json", "--", source.location, "version"], what=what, env=env)
        versions = json.loads(listing.stdout or "[]")
        if not versions:
            raise BenchlibError(f"{what} failed: the registry has no such version")
        return versions if isinstance(versions, str) else str(max(versions, key=_numbers))
    with tempfile.NamedTemporaryFile("w", suffix=".in") as wanted:
        print(source.location, file=wanted, flush=True)
        command = [find_uv_bin(), "pip", "compile", "--no-deps", "--no-header", "--no-annotate", wanted.name]
        return run_command(command, what=what, env=env).stdout.partition("==")[2].split()[0]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def download_npm(spec: str, staging: Path) -> tuple[Path, str]:
    """The package's files, and its version."""
    command = ["npm", "pack", "--ignore-scripts", "--json", "--pack-destination", str(staging), "--", spec]
    packed = run_command(command, what=f"fetching npm:{spec}", env=user_environment(), cwd=staging)
    listing = json.loads(packed.stdout)
    version = (listing[0] if isinstance(listing, list) else next(iter(listing.values())))["version"]
    return unpack(next(staging.glob("*.tgz")), staging / "files"), version


def download_pypi(spec: str, staging: Path) -> tuple[Path, str]:
    """The source distribution's files, or else a wheel's, and the version."""
    # pip itself would run the package's build code to learn its metadata.
    from unearth import PackageFinder

    finder = PackageFinder(index_urls=_pip_indexes(), ignore_compatibility=True)
    try:
        matches = list(finder.find_matches(spec))
        if not matches:
            raise LookupError("the package index has no such package or version, or could not be reached")
        best = [match for match in matches if match.version == matches[0].version]
        package = min(best, key=lambda match: match.link.is_wheel)
        archive = finder.download(package.link, staging)
    except Exception as error:  # unearth lets its HTTP client's and parser's errors through
        raise BenchlibError(scrub(f"fetching pypi:{spec} failed: {error}")) from error
    return unpack(archive, staging / "files"), str(package.version)


def _pip_indexes() -> list[str]:
    settings = {}
    pip = shutil.which("pip") or shutil.which("pip3")
    with suppress(BenchlibError):
        command = [pip] if pip else [sys.executable, "-m", "pip"]
        listing = run_command([*command, "config", "list"], what="reading pip", env=user_environment()).stdout
        settings = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)

    def setting(name: str) -> str:
        keys = (f"{section}.{name}" for section in ("download", "install", "global"))
        configured = next((literal_eval(settings[key]) for key in keys if key in settings), "")
        return os.environ.get(f"PIP_{name.upper().replace('-', '_')}") or configured

    return [setting("index-url") or "https://pypi.org/simple", *setting("extra-index-url").split()]


def unpack(archive: Path, destination: Path) -> Path:
    """Unpacks only inside `destination`. Returns the archive's one top folder, if it has just one."""
    destination.mkdir()
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check_entries(archive, [(entry.filename, entry.file_size) for entry in zipped.infolist()])
                zipped.extractall(destination)
        else:
            with tarfile.open(archive) as tarred:
                _check_entries(archive, [(entry.name, entry.size) for entry in tarred])
                _extract_files(tarred, destination)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, FileExistsError, IsADirectoryError) as error:
        raise BenchlibError(f"{archive.name} could not be unpacked: {error}") from error
    entries = list(destination.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else destination


def _check_entries(archive: Path, entries: list[tuple[str, int]]) -> None:
    for name, _ in entries:
        if name.startswith("/") or ".." in Path(name).parts:
            raise BenchlibError(f"{archive.name} has an entry outside its own folder: {name}")
    size = sum(size for _, size in entries)
    if size > MAX_ARCHIVE_BYTES or len(entries) > MAX_ARCHIVE_FILES:
        raise BenchlibError(
            f"{archive.name} unpacks to more than the limit of "
            f"{MAX_ARCHIVE_BYTES // 2**30} GiB or {MAX_ARCHIVE_FILES:,} files"
        )
    require_space(archive.parent, size, f"unpacking {archive.name}")


def _extract_files(tarred: tarfile.TarFile, destination: Path) -> None:
    """Links are left out: they are how an archive reaches outside, and a copy of a file adds no source.

    tarfile's own filter for this needs Python 3.11.4, which Debian 12 lacks.
    """
    for entry in tarred:
        if entry.isfile() and (content := tarred.extractfile(entry)):
            path = destination / entry.name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if entry.mode & 0o100 else 0o644)
