"""The toy server with the one fault that the variable FAULT names. Most hit only the query `main`."""

import os
import re
import sys
from pathlib import Path

import toy_server

FAULT = os.environ.get("FAULT", "")
sound_answer = toy_server.answer


def changed(text, query):
    if FAULT == "xxxx":
        return re.sub(r"(?m)^(\d+\t).*", r"\1xxxx", text)
    if FAULT == "fences":
        return re.sub(r"(?m)^\d+\t.*\n", "", text)
    if FAULT == "stubs":
        return re.sub(r"(?m)^([3-9]|\d\d+)\t.*\n", "", text)
    if FAULT == "layout":
        return re.sub(r"(?m)^(\d+)\t", r"\1 | ", text.replace("— matched", "(found)"))
    if FAULT == "from-zero":
        return re.sub(r"(?m)^(\d+)\t", lambda found: f"{int(found[1]) - 1} | ", text)
    if FAULT == "late":
        return re.sub(r"(?m)^\*\*`(.+?)`.*\n+```.*", r"\1:4", re.sub(r"(?m)^\d+\t", "", text)).replace(
            "```", ""
        )
    if FAULT == "no-paths":
        return re.sub(r"(?m)^(\d+\t|\*\*`.*|```.*)", "", text)
    if FAULT == "places":
        return "\n".join(f"{path}:1" for path in re.findall(r"\*\*`(.+?)`", text))
    if FAULT in ("long-tail", "buried"):
        return "Debugging...\n" * 1300 * (FAULT == "buried") + text + "Take care.\n" * 8000
    if FAULT == "trimmed":
        return re.sub(r"(?m)^(\d+\t) +", r"\1", text)
    if FAULT == "silent" or (FAULT == "empty" and query == "main"):
        return "The project is not indexed."
    if FAULT == "crash" and query == "main" and not Path(os.environ.get("MENDED", "/absent")).exists():
        sys.exit("faulty: out of luck")
    return text


def answer(tree, request):
    result = sound_answer(tree, request)
    if request["method"] == "tools/list" and FAULT == "unlisted":
        return {"tools": [toy_server.TOOL | {"name": "other"}]}
    if request["method"] != "tools/call" or result is None:
        return result
    query = request["params"]["arguments"]["query"]
    if query == "nonsense" or (FAULT == "errors" and query == "main"):
        return {"isError": True, "content": [{"type": "text", "text": "The index is locked."}]}
    if FAULT == "last":
        text = "**`" + result["content"][0]["text"].rpartition("**`")[2]
    else:
        text = changed(result["content"][0]["text"], query)
    return {"content": [{"type": "text", "text": text}]}


if __name__ == "__main__":
    toy_server.answer = answer
    if sys.argv[1] == "index" and FAULT == "no-index":
        (Path(sys.argv[2]) / ".toy").write_text("[]")
        print("indexed 0 files")
    else:
        toy_server.main(sys.argv[1], Path(sys.argv[2]))
