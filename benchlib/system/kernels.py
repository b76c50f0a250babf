"""A Jupyter kernel on this interpreter, in which papermill executes one notebook or several."""

import logging
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import nbformat
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from benchlib.system.environment import scrub, user_environment
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.execute import last_lines
from benchlib.system.files import write_atomically
from benchlib.system.processes import Children

_START_TIMEOUT_S = 300
# The last word is the name by which a list of processes shows a kernel.
_LAUNCHER = ("-P", "-c", "from benchlib.system.tuning import run_kernel; run_kernel()", "ipykernel_launcher")
_OPTIONS = ("--HistoryManager.enabled=False", "--InteractiveShellApp.ignore_cwd=True")
_SILENT = logging.getLogger("benchlib.kernels")
_SILENT.addHandler(logging.NullHandler())
_SILENT.propagate = False


class KernelDied(BenchlibError):
    """The kernel's process ended in the middle of a notebook."""


class _OneSpec(KernelSpecManager):
    """Whatever kernel a notebook names, it gets the Python that benchlib is installed in."""

    command: list[str]

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return KernelSpec(argv=self.command, language="python", display_name="Python 3")


class Kernel:
    """`with Kernel() as kernel: kernel.execute(...)`, all from one thread."""

    def __init__(self, *, with_keys: bool = False, preload: Sequence[str] = ()) -> None:
        """The `preload` expressions are evaluated while the caller does other work."""
        self._preload = [f"--InteractiveShellApp.exec_lines={line}" for line in preload]
        self._env = dict(os.environ) if with_keys else user_environment()
        self._stack = ExitStack()
        self._client: Any = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Not the user's temporary folder, which may be too long a path for a socket.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchlib-", dir="/tmp")))
            self._log = folder / "kernel.log"
            log = stack.enter_context(self._log.open("w"))
            self._children = stack.enter_context(Children())
            specs = _OneSpec()
            launcher = [sys.executable, *_LAUNCHER, "-f", "{connection_file}"]
            specs.command = self._children.wrap([*launcher, *_OPTIONS, *self._preload])
            self._manager = AsyncKernelManager(
                kernel_spec_manager=specs,
                transport="ipc",
                ip=str(folder / "socket"),
                connection_file=str(folder / "connection.json"),
                log=_SILENT,
            )
            env = self._env | {"IPYTHONDIR": str(folder / "ipython")}
            run_sync(self._manager.start_kernel)(env=env, stdout=log, stderr=log)
            stack.callback(self._shut_down)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @property
    def is_alive(self) -> bool:
        return bool(run_sync(self._manager.is_alive)())

    def execute(
        self, notebook: Path, parameters: Mapping[str, Any], output: Path | None = None
    ) -> NotebookNode:
        """The executed notebook, also saved to `output` even if a cell fails, which raises a `BenchlibError`.

        Variables and imports stay from one notebook to the next.
        """
        # papermill's own entry point changes process-wide state, and cannot keep a kernel's client.
        loaded = read_notebook(notebook)
        node = parameterize_notebook(loaded, dict(parameters), kernel_name="python3", language="python")
        progress = NotebookExecutionManager(node, progress_bar=False, autosave_cell_every=0)
        client = PapermillNotebookClient(
            progress, km=self._manager, log=_SILENT, startup_timeout=_START_TIMEOUT_S
        )
        client.kc = self._client
        progress.notebook_start()
        try:
            client.execute()
        except (DeadKernelError, RuntimeError) as error:
            log = self._log.read_text(errors="replace")
            raise KernelDied(f"the kernel died while it ran {notebook.name}{last_lines(log)}") from error
        finally:
            self._client = client.kc
            progress.notebook_complete()
            if output:
                write_atomically(output, scrub(nbformat.writes(progress.nb)))
        _raise_cell_error(progress.nb, output or notebook)
        executed: NotebookNode = progress.nb
        return executed

    def forget_variables(self) -> None:
        """So that the next notebook finds no name that it has not defined. Modules stay loaded."""
        if self._client is not None:
            run_sync(self._client.execute_interactive)("%reset -f", silent=True)

    def _shut_down(self) -> None:
        if self._client is not None:
            self._client.stop_channels()
        self._children.refresh()
        with suppress(RuntimeError, ProcessLookupError):
            run_sync(self._manager.shutdown_kernel)(now=True)


def read_notebook(path: Path) -> NotebookNode:
    try:
        notebook: NotebookNode = load_notebook_node(str(path))
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise BenchlibError(f"{path} is not a readable notebook: {error}") from error
    return notebook


def _raise_cell_error(notebook: NotebookNode, path: Path) -> None:
    for number, cell in enumerate(notebook.cells, 1):
        for output in cell.get("outputs", []):
            if output.output_type != "error":
                continue
            message = scrub(output.evalue)
            if output.ename == RunStopped.__name__ or "No space left on device" in message:
                raise RunStopped(message)
            if output.ename in _names_of(BenchlibError):
                raise BenchlibError(message)
            raise BenchlibError(f"{path}, cell {number}: {output.ename}: {message}")


def _names_of(kind: type) -> set[str]:
    return {kind.__name__}.union(*map(_names_of, kind.__subclasses__()))
