"""What a study needs beyond its schema before it can be run. Fetches nothing and starts nothing."""

from pathlib import Path

from benchlib.study.answer_keys import HISTORY
from benchlib.study.loading import StudyFile
from benchlib.study.schema import Target
from benchlib.study.settings import where
from benchlib.study.sources import parse_source
from benchlib.system.errors import BenchlibError


def check_runnable(loaded: StudyFile) -> None:
    study = loaded.study
    if not study.targets:
        raise BenchlibError(f"{where(loaded.path)}the study has no [targets.NAME] table")
    if study.repeats == "auto" and not study.bars:
        raise BenchlibError(f'{where(loaded.path, ["repeats"])}repeats = "auto" needs a bar to decide')
    for name, target in study.targets.items():
        with loaded.at("targets", name, "source"):
            _check_target(name, target)
    for name, arm in study.arms.items():
        if arm.checkout and parse_source(arm.checkout).kind == "folder" and not Path(arm.checkout).is_dir():
            place = where(loaded.path, ["arms", name])
            raise BenchlibError(f"{place}arms.{name}.checkout: there is no folder {arm.checkout}")


def _check_target(name: str, target: Target) -> None:
    if not target.source:
        raise BenchlibError(f"targets.{name} has no source")
    source = parse_source(target.source)
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise BenchlibError(
            f"targets.{name}.source: there is no folder {source.location}; "
            "a source is a folder, a git URL, npm:name@version or pypi:name==version"
        )
    if target.ref and source.kind in ("npm", "pypi"):
        raise BenchlibError(f"targets.{name}.ref is for git; put a package's version in its source")
    if target.pin and target.questions != HISTORY:
        raise BenchlibError(f'targets.{name}.pin is for questions = "history"; another tree is chosen by ref')
    if not target.questions:
        raise BenchlibError(f"targets.{name} has no questions")
