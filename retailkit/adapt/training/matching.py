"""Labels the target from the catalogue, for recipes that begin by matching."""

from collections.abc import Callable, Sequence
from pathlib import Path

from retailkit._core.paths import free_name, sibling_path
from retailkit._core.types import Progress
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.errors import Problem, first_few
from retailkit.match import MatchResult, match_images


def matches_folder(catalogue: Path, target: Path, run: Path | None, runs: Path) -> Path:
    """Beside the run. Where the run has no name yet, the runs of one catalogue and target share their matches."""

    def is_of_these(folder: Path) -> bool:
        header = read_header(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
        read = [(folder / str(header.get(key))).resolve() for key in ("catalogue", "source")]
        return read == [catalogue.resolve(), target.resolve()]

    return sibling_path(run, "matched") if run else free_name(runs, "matched", "", is_of_these)


def match_target(
    catalogue: Path,
    target: Path,
    out: Path,
    classes: Sequence[str],
    say: Callable[[str], None],
    progress: Progress | None,
) -> MatchResult:
    say(f"Matching {target} against {catalogue}")
    matched = match_images(catalogue, target, out, classes=classes, progress=progress)
    named = sum(image.label is not None for image in matched.images)
    say(f"Labelled {named:,} of {len(matched.images):,} images, in {matched.folder}")
    return matched


def matching_notes(matched: MatchResult) -> list[str]:
    advice = "Matching found these in no image, so record and test them first"
    return [f"{advice}: {first_few(matched.unseen)}"] if matched.unseen else []


def further_problems(matched: MatchResult, target: Path, listed: Sequence[Problem]) -> list[Problem]:
    """Training lists the unreadable images again; a packshot with too little print is known only to matching."""
    files = {problem.file for problem in listed}
    return [problem for problem in matched.problems if files.isdisjoint([problem.file, str(target / problem.file)])]
