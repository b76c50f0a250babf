"""Finding the user's compilers and interpreters, for a program that does not have the user's home."""

import os
import site
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from benchlib.system.files import read_text

# The variable that moves each folder, and where the folder is otherwise.
_FOLDERS = {
    "RUSTUP_HOME": "~/.rustup",
    "ASDF_DATA_DIR": "~/.asdf",
    "MISE_DATA_DIR": "{data}/mise",
    "MISE_CONFIG_DIR": "{config}/mise",
    "PYENV_ROOT": "~/.pyenv",
    "RBENV_ROOT": "~/.rbenv",
    "NODENV_ROOT": "~/.nodenv",
    "GOENV_ROOT": "~/.goenv",
    "VOLTA_HOME": "~/.volta",
    "PROTO_HOME": "~/.proto",
    "ELAN_HOME": "~/.elan",
}
# A tree's toolchain file must not make a version manager install into those folders.
_NO_INSTALLS = {"RUSTUP_AUTO_INSTALL": "0", "MISE_AUTO_INSTALL": "0", "MISE_NOT_FOUND_AUTO_INSTALL": "0"}
# These hold settings and data too, and so perhaps keys.
_NOT_ONLY_TOOLS = ("MISE_CONFIG_DIR", "PYTHONUSERBASE")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
# A folder with one of these is an installation, such as a virtual environment, and not a project.
_INSTALLATION_MARKS = (
    "pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "include/node", "lib/node_modules", "pkg/tool",
    "lib/rustlib", "lib/ruby", "lib/jvm.cfg",
)  # fmt: skip
_INSTALLATION_PARTS = ("bin", "lib", "lib64", "libexec", "include", "conf", "pyvenv.cfg", "*-linux-gnu")
_GO_PARTS = ("src", "pkg", "go", "go.env", "VERSION")
_MAX_LINKS = 20


def toolchain_variables() -> dict[str, str]:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    usual = {name: folder.format(data=data, config=config) for name, folder in _FOLDERS.items()}
    # On macOS each version of Python has its own, so this is right only for benchlib's version.
    usual["PYTHONUSERBASE"] = "~/.local" if os.uname().sysname == "Linux" else site.getuserbase()
    folders = {name: Path(os.environ.get(name) or folder).expanduser() for name, folder in usual.items()}
    found = {name: str(folder) for name, folder in folders.items() if os.access(folder, os.F_OK)}
    return found | _asdf_versions() | _gem_path(Path(data).expanduser()) | _NO_INSTALLS


def _asdf_versions() -> dict[str, str]:
    path = Path.home() / ".tool-versions"
    lines = read_text(path).splitlines() if os.access(path, os.R_OK) else []
    chosen = (words for line in lines if len(words := line.partition("#")[0].split()) > 1)
    return {f"ASDF_{words[0].upper().replace('-', '_')}_VERSION": words[1] for words in chosen}


def _gem_path(data: Path) -> dict[str, str]:
    folders = [*Path.home().glob(".gem/ruby/*"), *data.glob("gem/ruby/*")]
    given = filter(None, [os.environ.get("GEM_HOME"), os.environ.get("GEM_PATH"), *map(str, folders)])
    # The empty entry at the end stands for Ruby's own folders.
    return {"GEM_PATH": path + os.pathsep} if (path := os.pathsep.join(given)) else {}


def toolchain_paths(search_path: str) -> set[Path]:
    """What the programs on this PATH need to read, without such neighbours as `~/.cargo/credentials`."""
    variables = toolchain_variables()
    folders = {variables.get(name, "") for name in _FOLDERS if name not in _NOT_ONLY_TOOLS}
    folders |= set(variables.get("GEM_PATH", "").split(os.pathsep))
    paths = {Path(folder) for folder in folders if folder}
    paths |= set(Path(variables.get("PYTHONUSERBASE", os.devnull)).glob("lib/python*"))
    for folder in map(Path, search_path.split(os.pathsep)):
        if folder.is_absolute() and os.access(folder, os.R_OK) and folder.is_dir():
            paths |= _needed_by_programs_in(folder, folder.stat().st_mtime_ns)
    return paths


@lru_cache(maxsize=256)
def _needed_by_programs_in(folder: Path, changed_at: int) -> set[Path]:
    programs = {hop for path in folder.iterdir() for hop in _links_from(path) if os.access(hop, os.X_OK)}
    needed = {folder} if folder.name in _PROGRAM_FOLDERS else set()
    needed |= {_with_its_packages(program) for program in programs if program.is_file()}
    for prefix in {program.parent.parent for program in programs}:
        if any(any(prefix.glob(mark)) for mark in _INSTALLATION_MARKS):
            is_go = (prefix / "pkg/tool").is_dir() or (prefix / "go/pkg/tool").is_dir()
            parts = _INSTALLATION_PARTS + (_GO_PARTS if is_go else ())
            needed |= {path for part in parts for path in prefix.glob(part)}
    return {path for path in needed if path.parent not in needed}


def _links_from(path: Path) -> Iterator[Path]:
    """The path, and each that its symbolic links lead through."""
    for _ in range(_MAX_LINKS):
        yield path
        if not (os.access(path, os.F_OK) and path.is_symlink()):
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))


def _with_its_packages(program: Path) -> Path:
    return next((folder for folder in reversed(program.parents) if folder.name == "node_modules"), program)
