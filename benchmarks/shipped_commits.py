"""Does the default gate let through the changes that a server's maintainers really shipped?

    python -m benchmarks.shipped_commits SERVER CHECKOUT PYTHON --out DIR [--count N]

The arguments are those of mutated_builds.py. Each of the last commits to the server's package, by first
parents, is gated against the one before it. Neighbours run with different hash seeds, as real processes do.
"""

import argparse
import compileall
import io
import subprocess
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.mutated_builds import HERE, Lab, listening


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=25)
    options = parser.parse_args()
    out = options.out.resolve()
    with (
        tempfile.TemporaryDirectory() as folder,
        listening(options.python, options.server, f"{folder}/0"),
        listening(options.python, options.server, f"{folder}/1"),
    ):
        labs = [Lab(options.server, options.checkout, out, f"{folder}/{number}") for number in range(2)]
        git, package = ["git", "-C", options.checkout / labs[0].settings["code"]], labs[0].package
        listing = [
            *git,
            "log",
            "--first-parent",
            "--reverse",
            "--format=c%h",
            f"-{options.count + 1}",
            package,
        ]
        names = subprocess.check_output(listing, text=True).split()
        arms = {}
        for number, name in enumerate(names):
            archive = subprocess.check_output([*git, "archive", name[1:], package])
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(out / "code" / name, filter="data")
            compileall.compile_dir(out / "code" / name, quiet=1)
            study = labs[number % 2].study({name: name})
            arms[name] = study["arms"][name] | ({"baseline": names[number - 1]} if number else {})
        verdicts = labs[0].gate("commits", study | {"arms": arms}, HERE.parent)
    for each in verdicts:
        print(f"{each['arm'][1:]:<10}{each['verdict']:<14}{' '.join(each['why'].values())}")
    print(dict(Counter(each["verdict"] for each in verdicts)))


if __name__ == "__main__":
    main()
