"""Source from git: commits by URL or from a local repository, and working trees. Runs no code of theirs."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from benchlib.setup.commands import last_lines, run_command
from benchlib.setup.environment import expand, user_environment
from benchlib.study.errors import BenchlibError

_FULL_COMMIT = re.compile(r"[0-9a-f]{40}")
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "gc.auto=0")
# Set when benchlib is called from a git hook, where they would point every command at that repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")


def git(*arguments: str | Path, what: str, cwd: Path | None = None, user_config: bool = True) -> str:
    env = _environment()
    if not user_config:
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *_NO_HOOKS, *map(str, arguments)]
    return run_command(command, what=what, env=env, cwd=cwd, prints_paths="-z" in arguments).stdout


def read(store: Path, *arguments: str, given: str = "") -> str:
    """The output of a command that only reads a local repository. It costs far less to start than `git`."""
    command = ["git", *_NO_HOOKS, f"--git-dir={store}", *arguments]
    done = subprocess.run(command, input=given.encode(), capture_output=True, env=_environment(), cwd=store)
    if done.returncode:
        raise BenchlibError(f"git {arguments[0]} failed in {store}{last_lines(os.fsdecode(done.stderr))}")
    return done.stdout.decode(errors="replace")


def _environment() -> dict[str, str]:
    env = {name: value for name, value in user_environment().items() if name not in _REPOSITORY_VARIABLES}
    return env | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


def is_shallow(store: Path) -> bool:
    return read(store, "rev-parse", "--is-shallow-repository").strip() == "true"


def has_range(store: Path, first: str, last: str) -> bool:
    """Whether `first` is an ancestor of `last`, and no commit between them is cut off by a shallow clone."""
    try:
        read(store, "merge-base", "--is-ancestor", "--end-of-options", first, last)
    except BenchlibError:
        return False
    return not (is_shallow(store) and read(store, "rev-list", "--max-parents=0", f"{first}..{last}"))


def is_bare(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("HEAD", "objects", "refs"))


def head_commit(folder: Path) -> str | None:
    """The commit that a working tree is based on, if git tracks any of it."""
    with suppress(BenchlibError):
        if git("ls-tree", "HEAD", what="reading git", cwd=folder):
            return resolve(str(folder), None)
    return None


def resolve(location: str, ref: str | None) -> str | None:
    """The commit that `ref` names now. None for a remote's abbreviated commit: only a fetch tells."""
    ref = ref or "HEAD"
    what = f"finding {ref} in {location}"
    if Path(location).is_dir():
        asked = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        with suppress(BenchlibError):
            return git(*asked, what=what, cwd=Path(location)).strip()
        # Where the folder is no repository, git's own words say why.
        git("rev-parse", "--git-dir", what=what, cwd=Path(location))
        raise BenchlibError(f'{location} has no branch, tag or commit "{ref}"')
    if _FULL_COMMIT.fullmatch(ref):
        return ref
    listing = git("ls-remote", "--", expand(location), ref, f"{ref}^{{}}", what=what)
    commits = {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}
    for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return commits[name]
    if re.fullmatch(r"[0-9a-f]{4,39}", ref):
        return None
    raise BenchlibError(f'{location} has no branch or tag "{ref}"')


def export(location: str, commit: str, staging: Path, submodules: bool = False) -> tuple[Path, str]:
    """Writes a commit's files under `staging`. Returns their folder and the commit in full."""
    what = f"fetching {commit[:12]} of {location}"
    store, files = staging / "git", staging / "files"
    origin, prefix = locate(Path(location)) if Path(location).is_dir() else (location, "")
    create_store(store)
    commit = fetch(store, str(origin), commit, depth=1)
    files.mkdir()
    # Without the user's configuration, no filter runs and line ends stay as committed.
    checkout = (f"--git-dir={store}", f"--work-tree={files}", "read-tree", "--reset", "-u", commit)
    git(*checkout, what=what, cwd=files, user_config=False)
    if submodules and (files / ".gitmodules").is_file():
        _export_submodules(location, commit, staging)
    return files / prefix, commit


def _export_submodules(location: str, commit: str, staging: Path) -> None:
    """Fills in the submodules of a commit that was just exported, each at the commit that it pins."""
    what, files = f"listing the submodules of {location}", staging / "files"
    entries = git("ls-tree", "-r", "-z", commit, what=what, cwd=staging / "git")
    pins = {path: pin for pin, path in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries)}
    listing = git("config", "-z", "--list", "--file", files / ".gitmodules", what=what, cwd=staging)
    settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    names = {path: key.removesuffix(".path") for key, path in settings.items() if key.endswith(".path")}
    for number, (path, pin) in enumerate(pins.items()):
        url = settings.get(f"{names.get(path)}.url")
        if url and (source := _submodule_source(location, path, url)):
            inner = staging / f"submodule-{number}"
            inner.mkdir()
            export(source, pin, inner, submodules=True)[0].rename(files / path)


def _submodule_source(location: str, path: str, url: str) -> str | None:
    """None for one that a local checkout has not initialised: its working tree is built without it too."""
    if Path(location).is_dir() and not is_bare(Path(location)):
        what, folder = f"finding the submodule {path}", Path(location)
        location = git("rev-parse", "--show-toplevel", what=what, cwd=folder).strip()
        if (Path(location, path) / ".git").exists():
            return str(Path(location, path))
        if git("ls-files", "--stage", "--", path, what=what, cwd=Path(location)).startswith("160000"):
            return None
        with suppress(BenchlibError):
            location = git("remote", "get-url", "origin", what=what, cwd=folder).strip()
    if not url.startswith(("./", "../")):
        return url
    repository = re.sub(r"^(\w+://[^/]*|[^/:]+:)", "", location)
    return location.removesuffix(repository) + os.path.normpath(f"{repository}/{url}")


def locate(folder: Path) -> tuple[Path, str]:
    """The git directory of the repository that a folder is in, and the folder's path from its root."""
    found = git("rev-parse", "--absolute-git-dir", "--show-prefix", what=f"reading {folder}", cwd=folder)
    store, _, prefix = found.partition("\n")
    return Path(store), prefix.strip("\n")


def create_store(store: Path) -> None:
    git("init", "--quiet", "--bare", "--template=", store, what="creating a git repository")


def fetch(store: Path, location: str, commit: str, depth: int) -> str:
    """Brings a commit into `store`, with `depth` generations of its history. Returns its id in full."""
    what, url = f"fetching {commit[:12]} of {location}", expand(location)
    try:
        git("fetch", "--quiet", f"--depth={depth}", "--no-tags", "--", url, commit, what=what, cwd=store)
    except BenchlibError:
        # Not every host serves a commit by its id, and none by an abbreviated one.
        git("fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*", what=what, cwd=store)
    asked = ("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    return git(*asked, what=what, cwd=store).strip()


def working_files(folder: Path, root: Path) -> list[str]:
    """The files of `root` or a folder in it but those that git ignores, whether or not it is a repository."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    what, listed = f"listing {folder}", ""
    with suppress(BenchlibError):
        listed = git(*listing, what=what, cwd=folder)
    # With no repository, or one that ignores this whole folder, its .gitignore files still hold.
    for top in (root, folder):
        if listed in ("", "./\0"):
            with tempfile.TemporaryDirectory() as store:
                create_store(Path(store))
                listed = git(f"--git-dir={store}", f"--work-tree={top}", *listing, what=what, cwd=folder)
    paths = {name: folder / name for name in listed.split("\0") if name}
    # git goes on listing the tracked files of a folder that has become a link.
    linked = {parent for parent in {path.parent for path in paths.values()} if _is_linked(parent)}
    files = []
    for name, path in paths.items():
        if path.parent in linked:
            continue
        if path.is_symlink() or path.is_file():
            files.append(name)
        elif (path / ".git").exists():
            files += [f"{name.rstrip('/')}/{inner}" for inner in working_files(path, path)]
    return files


def _is_linked(folder: Path) -> bool:
    return os.path.realpath(folder) != str(folder)
