"""A small repository whose history has known questions, and commits that must not become any."""

import subprocess

from tests.support.studies import commit_all, git, write_files

TOPICS = ["invoice", "refund", "shipping", "coupon"]


def module(topic, rate=1):
    return (
        f'"""All about each {topic}."""\n\n\n'
        f"def price_{topic}(amount):\n    {topic}_rate = {rate}\n\n    return amount * {topic}_rate\n"
    )


def commit(folder, message, files, author="Test Author <author@benchlib.invalid>"):
    write_files(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message, "--author", author)
    return git(folder, "rev-parse", "HEAD")


def shop_history(folder):
    """A first commit, and then one that changes line 5 of each topic's module. Returns their ids."""
    write_files(folder, {f"shop/{topic}.py": module(topic) for topic in TOPICS})
    first = commit_all(folder, "Start")
    return [first] + [
        commit(folder, f"Double the {topic} rate", {f"shop/{topic}.py": module(topic, 2)}) for topic in TOPICS
    ]


def long_history(folder, commits, files=200):
    """`commits` small changes, written by `git fast-import` in seconds."""
    git(folder.parent, "init", "--quiet", "--initial-branch=main", folder)
    rates = [[0] * 50 for _ in range(files)]

    def record(number, message, changed):
        yield f"commit refs/heads/main\ncommitter Test <test@benchlib.invalid> {number} +0000\n"
        yield f"data {len(message)}\n{message}\n"
        for file in changed:
            text = "".join(f"rate_{file}_{line} = {rate}\n" for line, rate in enumerate(rates[file]))
            yield f"M 100644 inline rates_{file}.py\ndata {len(text)}\n{text}\n"

    stream = list(record(0, "Start", range(files)))
    for number in range(1, commits):
        file, line = number % files, number // files % 50
        rates[file][line] = number
        stream += record(number, f"Raise rate_{file}_{line} to {number}", [file])
    subprocess.run(
        ["git", "-C", folder, "fast-import", "--quiet"], input="".join(stream).encode(), check=True
    )
    return folder
