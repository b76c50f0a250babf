"""Running what a model wrote: with no network and no keys, reading only toolchains, writing only its tree."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Literal, NamedTuple

from benchlib.system.cache import cache_root
from benchlib.system.environment import child_environment, fill
from benchlib.system.errors import RunStopped
from benchlib.system.execute import last_lines, watching
from benchlib.system.processes import Children
from benchlib.system.toolchains import toolchain_paths, toolchain_variables

Access = Literal["read", "write", "deny"]

# Of /etc, only what programs need: the rest may hold passwords.
_SYSTEM = (
    "usr", "bin", "sbin", "lib*", "opt", "nix/store", "home/linuxbrew/.linuxbrew", "sys/devices/system/cpu",
    "etc/alternatives", "etc/ld.so.*", "etc/passwd", "etc/group", "etc/hosts", "etc/nsswitch.conf",
    "etc/localtime", "etc/os-release", "etc/mime.types", "etc/protocols", "etc/services", "etc/fonts",
    "etc/ssl/certs", "etc/ssl/cert.pem", "etc/ssl/openssl.cnf", "etc/pki/tls/certs", "etc/pki/ca-trust",
    "etc/java*", "etc/python3*", "etc/php", "etc/perl", "etc/maven",
    "System/Library", "System/Volumes/Preboot", "Library/Developer", "Library/Frameworks", "Library/Java",
    "Library/Apple", "Applications/Xcode.app", "var/select", "var/db/timezone", "var/db/dyld",
)  # fmt: skip
_BUBBLEWRAP = (
    "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
    "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
)  # fmt: skip
_SEATBELT = """\
(version 1) (deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/"))
(allow file-read* file-write-data file-ioctl (regex "^/dev/(null|zero|u?random|ptmx|fd/.*|std(in|out|err))$"))
"""
_SEATBELT_RULES = {
    "read": "(allow file-read* file-map-executable {0}) (deny file-write* {0})",
    "write": "(allow file-read* file-map-executable file-write* {0})",
    "deny": "(deny file-read-data file-write* {0})",
}
_INSTALL = (
    "code changes run what a model wrote, which needs a sandbox; install bubblewrap "
    "(`apt install bubblewrap`, `dnf install bubblewrap`), or name a wrapper in the target's `sandbox`"
)
# Of a longer output, this many chunks are kept from each end.
_CHUNK_BYTES, _CHUNKS_KEPT = 2**16, 16


class Ran(NamedTuple):
    # None if the time ran out.
    code: int | None
    # Standard output and error, together.
    output: str


@dataclass(frozen=True)
class Sandbox:
    """Commands start in `tree`. They can also write in `scratch`, which holds their home and TMPDIR."""

    tree: Path
    scratch: Path
    # Besides the system and the toolchains, such as installed dependencies.
    readable: Sequence[Path] = ()
    # Unreadable even inside the tree or a readable folder. The home and the cache always are.
    hidden: Sequence[Path] = ()
    # Added to what any program needs. It may replace PATH.
    env: Mapping[str, str] = field(default_factory=dict)
    # The study's own sandbox. A word with `{writable}` or `{readable}` is repeated for each such folder.
    wrapper: Sequence[str] = ()

    @cached_property
    def environment(self) -> dict[str, str]:
        home, temporary = self.scratch / "home", self.scratch / "tmp"
        for folder in (home, temporary):
            folder.mkdir(parents=True, exist_ok=True)
        # A proxy's URL may hold a password, and a container has toolchains of its own.
        usual = {
            name: value for name, value in child_environment(home).items() if "PROXY" not in name.upper()
        }
        machine = {} if self.wrapper else toolchain_variables() | usual
        return {**machine, "HOME": str(home), "TMPDIR": str(temporary), **self.env}

    @cached_property
    def rules(self) -> dict[Path, Access]:
        """Outermost first. The innermost rule decides, and a path under none is denied."""
        system = [path for pattern in _SYSTEM for path in Path("/").glob(pattern)]
        readable = [*system, *toolchain_paths(self.environment.get("PATH", "")), *self.readable]
        layers: list[tuple[Access, Sequence[Path]]] = [
            ("read", readable),
            ("deny", [Path.home(), cache_root(), *self.hidden]),
            ("write", [self.tree, self.scratch]),
        ]
        wanted = {
            spelling: access
            for access, paths in layers
            for path in paths
            for spelling in (path, path.resolve())
            if os.access(path, os.F_OK)
        }
        rules: dict[Path, Access] = {}
        for path, access in sorted(wanted.items()):
            if access != _innermost(rules, path):
                rules[path] = access
        return rules

    def access_to(self, path: Path) -> Access:
        """What a command could do with a path. Tools that run outside the sandbox may do no more."""
        return _innermost(self.rules, Path(os.path.realpath(path)))

    def wrap(self, command: Sequence[str]) -> list[str]:
        """The command that runs `command` inside. It passes on none of its caller's variables."""
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        if self.wrapper:
            outside = child_environment(Path.home()) | _container_settings()
            own = [f"{name}={value}" for name, value in outside.items()]
            return ["/usr/bin/env", "-i", *own, *self._wrapper(), "env", *variables, *command]
        walls = self._seatbelt() if sys.platform == "darwin" else self._bubblewrap()
        return ["/usr/bin/env", "-i", *variables, *walls, *command]

    def run(self, script: str, timeout_s: float, shell: str = "sh") -> Ran:
        """Runs a shell command. Afterwards nothing that it started is left."""
        chunks: list[bytes] = []
        with Children() as children, watching(children, timeout_s) as watch:
            process = children.spawn(
                self.wrap([shell, "-c", script]),
                cwd=self.tree,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            reader = threading.Thread(target=_keep_both_ends, args=(process.stdout, chunks), daemon=True)
            reader.start()
            code = process.wait()
            # Marks the session as having just ended, so that its stragglers are found.
            children.adopt(process.pid)
        reader.join(timeout=10)
        return Ran(None if watch.timed_out else code, b"".join(chunks).decode(errors="replace"))

    def _bubblewrap(self) -> list[str]:
        words = [_program("bwrap"), *_BUBBLEWRAP]
        for path, access in self.rules.items():
            if access != "deny":
                words += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
            else:
                words += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
        return [*words, "--remount-ro", "/", "--chdir", str(self.tree), "--"]

    def _seatbelt(self) -> list[str]:
        rules = [
            _SEATBELT_RULES[access].format(f"(subpath {json.dumps(str(path), ensure_ascii=False)})")
            for path, access in self.rules.items()
        ]
        return [_program("sandbox-exec"), "-p", _SEATBELT + "\n".join(rules)]

    def _wrapper(self) -> list[str]:
        words = []
        for word in self.wrapper:
            folders = {"writable": [self.tree, self.scratch], "readable": self.readable}
            name = next((name for name in folders if f"{{{name}}}" in word), None)
            fillings = [{name: folder} for folder in folders[name]] if name else [{}]
            words += [fill(word, {"tree": self.tree, **filling}) for filling in fillings]
        return words


def check_sandbox(wrapper: Sequence[str] = ()) -> str:
    """Tries the sandbox, and names it. Raises `RunStopped` if there is none, or it does not confine."""
    name = wrapper[0] if wrapper else "sandbox-exec" if sys.platform == "darwin" else "bubblewrap"
    with tempfile.TemporaryDirectory() as temporary, socket.create_server(("127.0.0.1", 0)) as server:
        folder = Path(temporary).resolve()
        (folder / "tree").mkdir()
        (folder / "outside").write_text("it was read")
        sandbox = Sandbox(folder / "tree", folder / "scratch", wrapper=wrapper)
        connect = f": < /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo it connected"
        script = f"cat {shlex.quote(str(folder))}/outside; ({connect}); : > inside"
        # A container's image may have to be downloaded.
        code, output = sandbox.run(script, timeout_s=600, shell="bash")
        if "it was read" in output:
            raise RunStopped(f"the sandbox {name} lets a command read files outside its tree")
        if "it connected" in output:
            raise RunStopped(f"the sandbox {name} lets a command reach the network")
        if code != 0:
            advice = "" if wrapper else "\nIn a container, it needs permission to make user namespaces."
            raise RunStopped(f"the sandbox {name} does not start bash{last_lines(output)}{advice}")
        if not (sandbox.tree / "inside").exists():
            raise RunStopped(f"the sandbox {name} must start a command in {{tree}}, and let it write there")
    return name


def _innermost(rules: Mapping[Path, Access], path: Path) -> Access:
    return next((rules[place] for place in (path, *path.parents) if place in rules), "deny")


def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise RunStopped(_INSTALL)


def _container_settings() -> dict[str, str]:
    prefixes = ("DOCKER_", "CONTAINER", "XDG_RUNTIME_DIR")
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def _keep_both_ends(stream: IO[bytes], kept: list[bytes]) -> None:
    last: deque[bytes] = deque(maxlen=_CHUNKS_KEPT)
    with stream:
        while chunk := stream.read(_CHUNK_BYTES):
            (kept if len(kept) < _CHUNKS_KEPT else last).append(chunk)
    kept += last
