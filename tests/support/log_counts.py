"""Counts what Claude Code logs say about each server, with no code of benchlib's, as a check on its report.

python tests/support/log_counts.py FOLDER
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path


def count_by_server(folder):
    """It takes each file for one session, and counts only Grep, Glob and a Read in the tree as fallbacks."""
    counts = defaultdict(Counter)
    for file in Path(folder).rglob("*.json*"):
        connected, calls, errors = _read(file)
        called = {server for _, _, server, _ in calls.values() if server}
        for server in connected | called:
            counts[server].update(connected=1, used=int(server in called))
        latest = {}
        for call_id, (thread, message, server, tool) in calls.items():
            if server:
                error = errors.get(call_id, "")
                counts[server].update(
                    calls=1,
                    failed=call_id in errors,
                    no_such_tool="No such tool available" in error,
                    missing_argument="Field required" in error,
                )
                latest.setdefault(thread, []).append((message, server))
            elif tool in ("Read", "Grep", "Glob"):
                seen = [name for asked_in, name in latest.get(thread, []) if asked_in != message]
                if seen:
                    counts[seen[-1]].update(fallbacks=1)
    return counts


def _read(file):
    connected, calls, errors, tree = set(), {}, {}, None
    for line in file.read_text().splitlines():
        try:
            record = json.loads(line)
            content = record.get("message", {}).get("content")
        except (ValueError, AttributeError):
            continue
        tree = tree or record.get("cwd")
        connected |= {each["name"] for each in record.get("mcp_servers", []) if each["status"] == "connected"}
        for block in content if isinstance(content, list) else []:
            if block["type"] == "tool_use":
                path = block["input"].get("file_path", "") if block["name"] == "Read" else ""
                if path.startswith("/") and not path.startswith(f"{tree}/"):
                    continue
                server = block["name"].split("__")[1] if block["name"].startswith("mcp__") else None
                thread = record.get("parent_tool_use_id")
                calls[block["id"]] = (thread, record["message"]["id"], server, block["name"])
            elif block.get("is_error"):
                errors[block["tool_use_id"]] = str(block["content"])
    return connected, calls, errors


if __name__ == "__main__":
    for name, counted in sorted(count_by_server(sys.argv[1]).items()):
        print(name, dict(counted))
