"""Where the user's programs find their installs, which under a fresh HOME they would look for in vain."""

import os
import site
from pathlib import Path

from benchlib.study.files import read_text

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
