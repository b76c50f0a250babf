"""Asking a language server where names are defined. It needs the extra `benchlib[lsp]`."""

import asyncio
import logging
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from anyio.from_thread import start_blocking_portal

from benchlib.system.environment import child_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import last_lines
from benchlib.system.files import read_text, write_atomically
from benchlib.system.processes import Children, require_program
from benchlib.trees.pinned import copy_tree

try:
    from lsprotocol import types
    from pygls.exceptions import JsonRpcException
    from pygls.lsp.client import LanguageClient
    from pygls.uris import to_fs_path
except ImportError:
    raise BenchlibError("mining.language_server needs an extra: pip install 'benchlib[lsp]'") from None

TIMEOUT_S = 300
# Without downloads, the same tree gives the same answers on every machine.
_OFFLINE = {"GOPROXY": "off", "GOTOOLCHAIN": "local"}
# TypeScript would also answer from one file alone while it loads the project.
_OPTIONS = {"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}}
_LANGUAGE_IDS = {"tsx": "typescriptreact"}

T = TypeVar("T")


@contextmanager
def definitions_from(
    command: Sequence[str], tree: Path
) -> Iterator[Callable[[str, str, int, int], list[tuple[str, int]]]]:
    """Starts the server on a copy of the tree, and gives a `call_graph.FindDefinitions`."""
    require_program(command[0])
    with tempfile.TemporaryDirectory() as folder, start_blocking_portal() as portal:
        root, log = Path(folder).resolve() / "tree", Path(folder) / "stderr"
        copy_tree(tree, root, "the language server's copy of the tree")
        for settings in (".config", "Library/Application Support"):
            # Go's tools have no variable for this.
            write_atomically(Path(folder, settings, "go/telemetry/mode"), "off", durable=False)
        server = _Server(root)

        def wait_for(request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
            try:
                return portal.call(asyncio.wait_for, request(*arguments), TIMEOUT_S)
            except (TimeoutError, RuntimeError, OSError, JsonRpcException) as error:
                why = f"gave no answer in {TIMEOUT_S} s" if isinstance(error, TimeoutError) else "failed"
                output = last_lines(f"{read_text(log) if log.exists() else ''}\n{error}")
                raise BenchlibError(f"the language server `{shlex.join(command)}` {why}{output}") from error

        try:
            with Children() as children:
                # The client never reads the server's standard error, and a full pipe would stop the server.
                logged = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', str(log), *command]
                wait_for(server.start, children.wrap(logged), child_environment(Path(folder)) | _OFFLINE)
                yield lambda *position: wait_for(server.definitions, *position)
        finally:
            portal.call(server.client.stop)


class _Server:
    def __init__(self, root: Path) -> None:
        self.client = LanguageClient("benchlib", "1")
        self._root = root
        self._opened: set[str] = set()
        # It warns of every progress report and diagnostic, for which there is no use here.
        logging.getLogger("pygls").setLevel(logging.ERROR)

    async def start(self, command: list[str], env: dict[str, str]) -> None:
        await self.client.start_io(*command, cwd=self._root, env=env, start_new_session=True)
        await self.client.initialize_async(
            types.InitializeParams(
                capabilities=types.ClientCapabilities(),
                root_uri=self._root.as_uri(),
                workspace_folders=[types.WorkspaceFolder(self._root.as_uri(), "tree")],
                initialization_options=_OPTIONS,
            )
        )
        self.client.initialized(types.InitializedParams())

    async def definitions(self, path: str, language: str, line: int, column: int) -> list[tuple[str, int]]:
        uri = (self._root / path).as_uri()
        if path not in self._opened:
            self._opened.add(path)
            text = read_text(self._root / path)
            document = types.TextDocumentItem(uri, _LANGUAGE_IDS.get(language, language), 1, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(document))
        if self.client.stopped:
            raise RuntimeError("it has ended")
        asked = types.DefinitionParams(types.TextDocumentIdentifier(uri), types.Position(line, column))
        try:
            found = await self.client.text_document_definition_async(asked)
        except JsonRpcException:
            # This is how gopls says that it cannot resolve the name.
            return []
        return [
            ((to_fs_path(each.uri) or "").removeprefix(f"{self._root}/"), each.range.start.line + 1)
            for each in ([found] if isinstance(found, types.Location) else found or [])
            if isinstance(each, types.Location)
        ]
