"""Stands between benchlib and real codegraph, and changes its messages in one named way.

    python faulty_proxy.py CHANGE CODEGRAPH serve|status ...

Dozens of builds ask the same questions, so codegraph answers each only once: its replies are kept in the
folder that KEPT_REPLIES names. This file imports nothing of benchlib's, so that it starts at once.
"""

import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Change = Callable[[str], str]

SECTION = re.compile(r"(?ms)^\*\*`(?P<path>[^`\n]+)`\*\*[^\n]*\n\n```\w*\n(?P<code>.*?)^```\n")
LINE = re.compile(r"(?m)^(\d+)\t(.*)$")
WARM_UP = "zzqxwarmzzqx"


def each_line(change: Callable[[int, str], str]) -> Change:
    return lambda text: LINE.sub(lambda line: change(int(line[1]), line[2]), text)


def each_file(change: Callable[[list[str]], list[str]]) -> Change:
    def section(found: re.Match[str]) -> str:
        lines = change(found["code"].splitlines(keepends=True))
        return found[0][: found.start("code") - found.start()] + "".join(lines) + "```\n"

    return lambda text: SECTION.sub(section, text)


def shuffled(lines: list[str]) -> list[str]:
    numbered = [line.split("\t", 1) for line in lines if LINE.match(line)]
    texts = random.Random(0).sample([text for _, text in numbered], len(numbered))
    return [f"{number}\t{text}" for (number, _), text in zip(numbered, texts, strict=True)]


def swapped_paths(text: str) -> str:
    paths = [found["path"] for found in SECTION.finditer(text)]
    following = dict(zip(paths, paths[1:] + paths[:1], strict=True))
    return SECTION.sub(lambda found: found[0].replace(found["path"], following[found["path"]], 1), text)


def as_json(text: str) -> str:
    files = []
    for found in SECTION.finditer(text):
        blocks = (LINE.findall(block[0]) for block in re.finditer(r"(?m)(^\d+\t.*\n)+", found["code"]))
        parts = [{"start_line": int(b[0][0]), "code": "\n".join(code for _, code in b)} for b in blocks]
        files.append({"path": found["path"], "parts": parts})
    return json.dumps({"files": files, "notes": SECTION.sub("", text)})


def as_headings(text: str) -> str:
    text = SECTION.sub(lambda found: f"### File: {found['path']}\n~~~\n{found['code']}~~~\n", text)
    return LINE.sub(r"\1 | \2", text)


def as_xml(text: str) -> str:
    return SECTION.sub(lambda found: f'<file path="{found["path"]}">\n{found["code"]}</file>\n', text)


BROKEN_TEXT: dict[str, Change] = {
    "xxxx": each_line(lambda number, _: f"{number}\txxxx"),
    "stale-lines": each_line(lambda n, code: f"{n}\t{code.replace('e', 'a') if n % 25 == 0 else code}"),
    "numbers-off-by-7": each_line(lambda number, code: f"{number + 7}\t{code}"),
    "no-indentation": each_line(lambda number, code: f"{number}\t{code.lstrip()}"),
    "lines-cut-short": each_line(lambda number, code: f"{number}\t{code[:24]}"),
    "shuffled-lines": each_file(shuffled),
    "empty-fences": each_file(lambda _: []),
    "stubs": each_file(lambda lines: lines[:8]),
    "two-lines-in-three-dropped": each_file(lambda lines: lines[::3]),
    "swapped-paths": swapped_paths,
    "headers-only": lambda text: SECTION.sub(r"**`\g<path>`**\n", text),
    "best-file-dropped": lambda text: SECTION.sub("", text, count=1),
    "response-cut-off": lambda text: text[:4000].rpartition("\n")[0],
    "sent-three-times": lambda text: "\n".join([text] * 3),
    "padded": lambda text: "Remember to read the results with care.\n" * 500 + text,
    "not-indexed": lambda _: "This project is not indexed yet.",
}
HARMLESS_TEXT: dict[str, Change] = {
    "passed-through": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "json": as_json,
    "headings-and-bars": as_headings,
    "xml": as_xml,
    "reworded-notes": lambda text: re.sub(r"(?m)^> .*", "> Ask again by name to see more of a file.", text),
}
# Changes to more than a response's text; `changed_result` and `serve` make them.
BROKEN_MESSAGES = (
    "every-call-fails", "some-calls-fail", "some-answers-blank", "crashes-sometimes", "query-ignored",
    "query-cut-to-a-word", "tool-unlisted", "no-description", "masked-by-structured-content",
)  # fmt: skip
HARMLESS_MESSAGES = ("one-more-tool",)


def is_unlucky(query: str) -> bool:
    """About one query in four."""
    return zlib.crc32(query.encode()) % 4 == 0


def changed_result(change: str, result: Message, query: str | None) -> Message:
    if "tools" in result:
        tools = result["tools"]
        other = {
            "name": "ping",
            "description": "Says that the server is up.",
            "inputSchema": {"type": "object"},
        }
        lists = {
            "tool-unlisted": [other],
            "no-description": [tool | {"description": ""} for tool in tools],
            "one-more-tool": [*tools, other],
        }
        return result | {"tools": lists.get(change, tools)}
    if query in (None, WARM_UP):
        return result
    text = "".join(part["text"] for part in result["content"])
    if change == "every-call-fails" or (change == "some-calls-fail" and is_unlucky(query)):
        return {"isError": True, "content": [{"type": "text", "text": "The database is locked."}]}
    if change == "crashes-sometimes" and is_unlucky(query):
        os._exit(1)
    if change == "masked-by-structured-content":
        return result | {"structuredContent": {"files": len(SECTION.findall(text))}}
    if change == "some-answers-blank" and is_unlucky(query):
        text = ""
    return result | {
        "content": [{"type": "text", "text": (BROKEN_TEXT | HARMLESS_TEXT).get(change, str)(text)}]
    }


class Codegraph:
    """The real server, whose replies are kept. It is indexed and started only for a new request."""

    def __init__(self, program: str, tree: str) -> None:
        self.program, self.tree, self.kept = program, tree, Path(os.environ["KEPT_REPLIES"])
        self.pristine = self.indexed = self._files()
        self.greeting: list[Message] = []
        self.server: subprocess.Popen[str] | None = None

    def status(self) -> str:
        command = [self.program, "status", self.tree, "--json"]
        return self._once("status", lambda: subprocess.check_output(command, text=True))

    def reply(self, request: Message) -> Message:
        key = json.dumps([request["method"], request.get("params")], sort_keys=True)
        if (files := self._files()) != self.pristine:
            key += files
        return {**json.loads(self._once(key, lambda: self._ask(request))), "id": request["id"]}

    def _files(self) -> str:
        paths = sorted(Path(self.tree).rglob("*"))
        return str(
            [(path.name, path.stat().st_size) for path in paths if path.suffix in (".py", ".js", ".go")]
        )

    def _once(self, key: str, make: Callable[[], str]) -> str:
        path = self.kept / hashlib.sha256(key.encode()).hexdigest()
        if not path.exists():
            if self.indexed != self._files():
                # A reply is kept, so it must not be one that was given before codegraph caught up.
                if self.server:
                    self.server.communicate()
                self.server, self.indexed = None, self._files()
                shutil.rmtree(Path(self.tree, ".codegraph"), ignore_errors=True)
            if not Path(self.tree, ".codegraph").exists():
                subprocess.run([self.program, "init", self.tree], input=b"", capture_output=True, check=True)
            self.kept.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".new").write_text(make())
            path.with_suffix(".new").rename(path)
        return path.read_text()

    def _ask(self, message: Message) -> str:
        if self.server is None:
            command = [self.program, "serve", "--mcp", "--path", self.tree]
            self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            for earlier in self.greeting:
                self._ask(earlier)
        print(json.dumps(message), file=self.server.stdin, flush=True)
        lines = self.server.stdout or ()
        return (
            next(line for line in lines if json.loads(line).get("id") == message["id"])
            if "id" in message
            else ""
        )


def serve(change: str, codegraph: Codegraph) -> None:
    for request in map(json.loads, sys.stdin):
        arguments = request.get("params", {}).get("arguments", {})
        if (query := arguments.get("query")) and query != WARM_UP:
            others = {"query-ignored": "application error handler", "query-cut-to-a-word": query.split()[0]}
            arguments["query"] = others.get(change, query)
        if "id" in request:
            reply = codegraph.reply(request)
            if "result" in reply:
                reply["result"] = changed_result(change, reply["result"], query)
            print(json.dumps(reply), flush=True)
        if "initialize" in request["method"]:
            codegraph.greeting.append(request)


if __name__ == "__main__":
    change, program, action = sys.argv[1:4]
    real = Codegraph(program, str(Path.cwd()))
    if action == "serve":
        serve(change, real)
    else:
        print(real.status())
