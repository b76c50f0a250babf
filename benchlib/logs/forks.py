"""Logs that name each other as parents: which session each belongs to, and what a fork only copied."""

from benchlib.logs.claude_records import Problem
from benchlib.logs.events import Log, Message

# A fork writes its parent's history at once, while a reply of its own takes longer than this.
_COPYING_S = 1.0


def link_threads(logs: list[Log]) -> list[Log]:
    """Puts a subagent's subagents in the first session, and takes its parent's replies out of each fork."""
    by_id = {log.thread_id: log for log in logs if log.thread_id}
    # By family, the replies that an older member has.
    known: dict[str, set[str]] = {}
    origin = {thread: log.copied_from for thread, log in by_id.items()}
    parent = {thread: log.session for thread, log in by_id.items()}
    for thread, log in sorted(by_id.items(), key=lambda item: item[1].created_at or 0):
        log.session = _first_ancestor(thread, parent)
        seen = known.setdefault(_first_ancestor(thread, origin), set())
        copies = {message.id for message in log.messages if _content(message) in seen}
        seen.update(map(_content, log.messages))
        if log.copied_from and log.copied_from not in by_id:
            until = (log.created_at or 0) + _COPYING_S
            copies |= {message.id for message in log.messages if (message.at or 0) < until}
            doubt = f"a fork of {log.copied_from}, which was not read; some tokens may be that one's"
            log.problems.append(Problem(None, doubt))
        log.messages = [message for message in log.messages if message.id not in copies]
        log.calls = [call for call in log.calls if call.message_id not in copies]
    return logs


def _content(message: Message) -> str:
    """The end of its id, which a copy shares: the API's id, or else the running total of tokens."""
    return message.id.rpartition(":")[2]


def _first_ancestor(thread: str, parents: dict[str, str | None]) -> str:
    for _ in parents:  # Bounded, in case damaged logs name each other.
        if parents.get(thread) in (None, thread):
            break
        thread = str(parents[thread])
    return thread
