from benchlib.study.languages import count_source, language_targets, source_counts
from benchlib.study.records import FileList, TreeRecord
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Study

FILES = {
    "main.go": "a\nb\nc\n",
    "tools/build.go": "a\n",
    "vendor/lib/x.go": "a\n",
    "web/node_modules/y.js": "a\n",
    "builder/Makefile": "a\nb\n",
    "pod.yaml": "# a pod\napiVersion: v1\nkind: Pod\n",
    "ci.yml": "on: push\n",
    "stats.R": "a\n",
    "LICENSE": "a\n",
}


def figures(counts):
    return counts.files, counts.loc, counts.language_files, counts.language_loc


def test_source_is_counted_in_all_and_for_the_language(tmp_path):
    tree = tmp_path / "build" / "tree"
    for path, text in FILES.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
    targets = language_targets(["go", "makefile", "kubernetes", "r", "magma", "c"])
    study = Study.model_validate({"name": "s", "arms": {"a": {}}, "targets": targets})
    run = Run.create(tmp_path / "run", Manifest(study=study))
    lines = {path: text.count("\n") for path, text in FILES.items()} | {"video.ts": None}
    run.save(FileList(digest="d", lines=lines))
    for target in list(targets)[:-1]:
        run.save(TreeRecord(target=target, source="x", digest="d"))

    assert {target: figures(count_source(run, target, tree)) for target in targets} == {
        "go": (6, 11, 2, 4),
        "makefile": (6, 11, 1, 2),
        "kubernetes": (6, 11, 1, 3),
        "r": (6, 11, 1, 1),
        "magma": (6, 11, 0, 0),
        "c": (None, None, None, None),
    }
    assert figures(source_counts(run, "kubernetes")) == (6, 11, None, None)
