"""Does the default gate let through a server's published releases? They change more than commits do.

    python -m benchmarks.shipped_releases SERVER REPOSITORY VERSION... --out DIR [--count N]

SERVER is a preset. Each version is gated against the one before it, on questions from REPOSITORY's history.
If DIR exists, it is only judged again.
"""

import argparse
from collections import Counter
from itertools import pairwise
from pathlib import Path

from benchmarks.gate_builds import gate_each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("repository")
    parser.add_argument("versions", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=60, help="questions from history")
    options = parser.parse_args()
    arms = {version: {"server": options.server, "version": version} for version in options.versions}
    for earlier, later in pairwise(options.versions):
        arms[later]["baseline"] = earlier
    target = {"source": options.repository, "questions": "history", "mining": {"count": options.count}}
    study = {"name": "releases", "arms": arms, "targets": {Path(options.repository).stem: target}}
    verdicts = list(gate_each(study, options.out))
    for each in verdicts:
        print(f"{each['arm']:<10}{each['verdict']:<14}{' '.join(each['why'].values())}")
    print(dict(Counter(each["verdict"] for each in verdicts)))


if __name__ == "__main__":
    main()
