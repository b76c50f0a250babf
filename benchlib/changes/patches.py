"""Taking an agent's patch, and applying a patch to a tree. No repository inside the tree is ever used."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchlib.system.errors import BenchlibError
from benchlib.trees import git

# Spelled out, so that no user's configuration changes a patch. `--binary` implies `--patch`.
DIFF_OPTIONS = ("--binary", "--full-index", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv")
# What running the tests leaves, which not every repository ignores.
_LEFTOVERS = ("__pycache__/", "*.pyc", ".pytest_cache/", "node_modules/")


def take_patch(before: Path, after: Path, ignored: Sequence[str], destination: Path) -> None:
    """Writes how `after` differs from `before`, less the `ignored` paths and new files that git ignores."""
    with _store() as (store, run):
        escaped = ["/" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in ignored]
        (store / "info/exclude").write_bytes(os.fsencode("\n".join([*_LEFTOVERS, *escaped])))
        run(before, "add", "--all", "--force")
        start = run(before, "write-tree").strip()
        # With nothing remembered of sizes and times, no edit can pass for an unchanged file.
        run(before, "read-tree", start)
        # git reports an unreadable file or an empty repository, and adds the rest.
        with suppress(BenchlibError):
            run(after, "add", "--all", "--ignore-errors")
        left_out = [f":(exclude,literal){name}" for name in ignored]
        options = ("--cached", "--ignore-submodules", *DIFF_OPTIONS, f"--output={destination.absolute()}")
        run(after, "diff-index", *options, start, "--", *left_out)


def apply_patch(patch: str, tree: Path) -> bool:
    """Whether it applied. git refuses a path that leaves the tree, through a link too."""
    if not patch.strip():
        return True
    with _store() as (store, run):
        (store / "patch").write_bytes(patch.encode(errors="surrogateescape"))
        try:
            run(tree, "apply", "--whitespace=nowarn", str(store / "patch"))
        except BenchlibError:
            return False
    return True


@contextmanager
def _store() -> Iterator[tuple[Path, Callable[..., str]]]:
    """An empty repository that takes files byte for byte, and a way to run git on a tree with it."""
    with TemporaryDirectory(prefix="benchlib-") as folder:
        store = Path(folder)
        git.initialise(store)
        (store / "info").mkdir()
        (store / "info/attributes").write_text("* -text -filter -ident !working-tree-encoding !diff\n")
        settings = ("-c", "core.quotePath=false", "-c", f"core.excludesFile={os.devnull}")

        def run(tree: Path, *arguments: str) -> str:
            places = (f"--git-dir={store}", f"--work-tree={tree}")
            return git.git(*settings, *places, *arguments, what=f"git {arguments[0]} in {tree}", cwd=tree)

        yield store, run
