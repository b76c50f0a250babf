"""Source from git: commits by URL or from a local repository, and working trees.

A user's repository is only inspected. All that writes or fetches happens in a store of benchlib's own.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from benchlib.system.environment import child_environment, expand, user_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines, run_command
from benchlib.system.files import write_atomically

_FULL_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NO_HOOKS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
# git distrusts such repositories because their settings can run programs. `inspect` runs none.
_ANY_REPOSITORY = ("safe.directory=*", "safe.bareRepository=all")
_AS_COMMITTED = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    f"core.attributesFile={os.devnull}",
)
# All else in a git directory may be a filter's, as git-crypt's key is. git-lfs follows alternates by itself.
_NOT_FOR_FILTERS = re.compile(
    r"objects|refs|reftable|packed-refs|logs|hooks|modules|worktrees|rr-cache|lfs|annex"
    r"|config.*|shallow|(shared)?index.*|\w*HEAD|fsmonitor.*|.*\.lock"
)
# Set when benchlib is called from a git hook, where they would point every command at that repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")


def git(*arguments: str | Path, what: str, cwd: Path | None = None) -> str:
    command = ["git", *_options(_NO_HOOKS), *map(str, arguments)]
    return run_command(command, what=what, env=_environment(), cwd=cwd, prints_paths="-z" in arguments).stdout


def inspect(folder: Path, *arguments: str, what: str) -> str:
    """The output of a command that reads the repository that a folder is in, whoever owns it."""
    command = ["git", *_options(_NO_HOOKS + _ANY_REPOSITORY), *arguments]
    # A partial clone would otherwise fetch what it lacks, and keep it.
    env = _environment() | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    return run_command(command, what=what, env=env, cwd=folder, prints_paths="-z" in arguments).stdout


def read(store: Path, *arguments: str, given: str = "") -> str:
    """The output of a command that reads one of benchlib's stores. It costs far less to start than `git`."""
    command = ["git", *_options(_NO_HOOKS), f"--git-dir={store}", *arguments]
    done = subprocess.run(command, input=given.encode(), capture_output=True, env=_environment(), cwd=store)
    if done.returncode:
        raise BenchlibError(f"git {arguments[0]} failed in {store}{last_lines(os.fsdecode(done.stderr))}")
    return done.stdout.decode(errors="replace")


def _options(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _settings(listing: str) -> dict[str, str]:
    """From the output of `git config -z --list`."""
    return dict(entry.partition("\n")[::2] for entry in listing.split("\0"))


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
        if inspect(folder, "ls-tree", "HEAD", what="reading git"):
            return resolve(str(folder), None)
    return None


def resolve(location: str, ref: str | None) -> str | None:
    """The commit that `ref` names now. None for a remote's abbreviated commit: only a fetch tells."""
    ref = ref or "HEAD"
    what = f"finding {ref} in {location}"
    if Path(location).is_dir():
        asked = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        with suppress(BenchlibError):
            return inspect(Path(location), *asked, what=what).strip()
        # Where the folder is no repository, git's own words say why.
        inspect(Path(location), "rev-parse", "--git-dir", what=what)
        raise BenchlibError(f'{location} has no branch, tag or commit "{ref}"')
    if _FULL_COMMIT.fullmatch(ref):
        return ref
    listing = git("ls-remote", "--", expand(location), ref, f"{ref}^{{}}", what=what)
    commits = {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}
    for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return commits[name]
    if re.fullmatch(r"[0-9a-f]{4,63}", ref):
        return None
    raise BenchlibError(f'{location} has no branch or tag "{ref}"')


def export(location: str, commit: str, staging: Path, as_checkout: bool = False) -> tuple[Path, str]:
    """Writes a commit's files under `staging`. Returns their folder and the commit in full.

    They are as committed or, with `as_checkout`, as in a working tree: filtered, and with submodules.
    """
    store, files, prefix = staging / "git", staging / "files", ""
    settings: list[str] = []
    if Path(location).is_dir():
        prefix, commit = borrow(Path(location), store), resolve(location, commit) or commit
        if as_checkout:
            _borrow_filters(Path(location), store)
    else:
        create_store(store, location, commit)
        commit = fetch(store, location, commit, depth=1)
        # git-lfs fetches from there.
        settings.append(f"remote.origin.url={expand(location)}")
    if as_checkout:
        # git passes over a filter that fails, unless it is required.
        configured = "\n".join(_settings(read(store, "config", "-z", "--list")))
        filters = re.findall(r"(?m)^(filter\..+)\.(?:smudge|process)$", configured)
        settings += [f"{name}.required=true" for name in filters]
    else:
        settings += _AS_COMMITTED
        (store / "info").mkdir(exist_ok=True)
        (store / "info/attributes").write_text("* -filter\n")
    files.mkdir()
    checkout = ("read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules", commit)
    what = f"checking out {commit[:12]} of {location}"
    git(*_options(settings), f"--git-dir={store}", f"--work-tree={files}", *checkout, what=what, cwd=files)
    if as_checkout and (files / ".gitmodules").is_file():
        _export_submodules(location, commit, staging)
    return files / prefix, commit


def _export_submodules(location: str, commit: str, staging: Path) -> None:
    """Fills in the submodules of a commit that was just exported, each at the commit that it pins."""
    what, files = f"listing the submodules of {location}", staging / "files"
    entries = git(f"--git-dir={staging / 'git'}", "ls-tree", "-r", "-z", commit, what=what)
    pins = {path: pin for pin, path in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries)}
    settings = _settings(git("config", "-z", "--list", "--file", files / ".gitmodules", what=what))
    names = {path: key.removesuffix(".path") for key, path in settings.items() if key.endswith(".path")}
    for number, (path, pin) in enumerate(pins.items()):
        url = settings.get(f"{names.get(path)}.url")
        if url and (source := _submodule_source(location, path, url)):
            inner = staging / f"submodule-{number}"
            inner.mkdir()
            export(source, pin, inner, as_checkout=True)[0].rename(files / path)


def _submodule_source(location: str, path: str, url: str) -> str | None:
    """None for one that a local checkout has not initialised: its working tree is built without it too."""
    if Path(location).is_dir() and not is_bare(Path(location)):
        what, folder = f"finding the submodule {path}", Path(location)
        location = inspect(folder, "rev-parse", "--show-toplevel", what=what).strip()
        if (Path(location, path) / ".git").exists():
            return str(Path(location, path))
        if inspect(Path(location), "ls-files", "--stage", "--", path, what=what).startswith("160000"):
            return None
        with suppress(BenchlibError):
            location = inspect(folder, "remote", "get-url", "origin", what=what).strip()
    if not url.startswith(("./", "../")):
        return url
    repository = re.sub(r"^(\w+://[^/]*|[^/:]+:)", "", location)
    return location.removesuffix(repository) + os.path.normpath(f"{repository}/{url}")


def borrow(folder: Path, store: Path) -> str:
    """Makes a store that reads the objects of the repository that a folder is in.

    What a partial clone lacks is fetched into the store. Returns the folder's path in the repository.
    """
    what, origin = f"reading {folder}", _git_directory(folder)
    found = inspect(folder, "rev-parse", "--show-object-format", "--show-prefix", what=what)
    object_format, _, prefix = found.partition("\n")
    initialise(store, object_format)
    (store / "objects/info/alternates").write_bytes(os.fsencode(origin / "objects"))
    if (origin / "shallow").is_file():
        shutil.copyfile(origin / "shallow", store / "shallow")
    for name, value in _own_settings(folder).items():
        if re.fullmatch(r"remote\..+\.(url|promisor)", name):
            read(store, "config", "--", name, value)
    if _is_trusted(folder):
        read(store, "config", "include.path", str(origin / "config"))
    return prefix.strip("\n")


def _borrow_filters(folder: Path, store: Path) -> None:
    if _is_trusted(folder):
        for entry in _git_directory(folder).iterdir():
            if _NOT_FOR_FILTERS.fullmatch(entry.name):
                continue
            if entry.is_dir():
                shutil.copytree(entry, store / entry.name, symlinks=True, dirs_exist_ok=True)
            elif entry.is_file():
                shutil.copy(entry, store)
    elif any(name.startswith("filter.") for name in _own_settings(folder)):
        # They are programs of its owner's choosing. git's own refusal says how to allow them.
        git("rev-parse", "--git-dir", what=f"running the git filters of {folder}", cwd=folder)


def _git_directory(folder: Path) -> Path:
    found = inspect(folder, "rev-parse", "--git-common-dir", what=f"reading {folder}")
    return (folder / found.removesuffix("\n")).resolve()


def _own_settings(folder: Path) -> dict[str, str]:
    return _settings(
        inspect(folder, "config", "-z", "--list", "--local", "--includes", what=f"reading {folder}")
    )


def _is_trusted(folder: Path) -> bool:
    """Whether the user's own git would work there, and so obey the repository's settings."""
    with suppress(BenchlibError):
        return bool(git("rev-parse", "--git-dir", what=f"reading {folder}", cwd=folder))
    return False


def create_store(store: Path, url: str, commit: str) -> None:
    """Makes an empty store for `fetch`, with the remote's kind of hash."""
    known = (
        commit
        if _FULL_COMMIT.fullmatch(commit)
        else git("ls-remote", "--", expand(url), what=f"reading {url}")
    )
    initialise(store, "sha256" if re.match(r"[0-9a-f]{64}", known) else "sha1")


def initialise(store: Path, object_format: str = "sha1") -> None:
    options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
    git("init", *options, store, what="creating a git repository")


def start_repository(tree: Path, ignored: Iterable[str] = ()) -> None:
    """One commit and no history, for an agent's `git diff` and for builds that ask git for a version."""
    write_atomically(tree / ".git/info/exclude", "".join(f"/{name}\n" for name in ignored), durable=False)
    settings = "-c user.name=benchlib -c user.email=benchlib@localhost -c core.compression=1 -c gc.auto=0"
    steps = ("init -q --template=", "add --all --ignore-errors", "commit -q --allow-empty -m Start")
    script = "; ".join(f"git {settings} -c maintenance.auto=false {step}" for step in steps)
    env = child_environment(tree.parent) | {"GIT_CONFIG_NOSYSTEM": "1"}
    run_command(["sh", "-c", script], what="making a repository", env=env, cwd=tree)


def fetch(store: Path, location: str, commit: str, depth: int) -> str:
    """Brings a commit into `store`, with `depth` generations of its history. Returns its id in full."""
    what, url, at = f"fetching {commit[:12]} of {location}", expand(location), f"--git-dir={store}"
    try:
        git(at, "fetch", "--quiet", f"--depth={depth}", "--no-tags", "--", url, commit, what=what)
    except BenchlibError:
        # Not every host serves a commit by its id, and none by an abbreviated one.
        git(at, "fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*", what=what)
    return git(at, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}", what=what).strip()


def prefetch(store: Path, blobs: Iterable[str]) -> None:
    """Fetches at once the blobs that a partial clone lacks, which git would fetch one by one."""
    if any(name.endswith(".promisor") for name in _settings(read(store, "config", "-z", "--list"))):
        read(store, "pack-objects", "--stdout", "--window=0", given="".join(f"{blob}\n" for blob in blobs))


def working_files(folder: Path, root: Path) -> list[str]:
    """The files of `root` or a folder in it but those that git ignores, whether or not it is a repository."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    what, listed = f"listing {folder}", ""
    with suppress(BenchlibError):
        listed = inspect(folder, *listing, what=what)
    # With no repository, or one that ignores this whole folder, its .gitignore files still hold.
    for top in (root, folder):
        if listed in ("", "./\0"):
            with tempfile.TemporaryDirectory() as store:
                initialise(Path(store))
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
