"""The one source of a project's class ids: `products.csv`, then other classes in the order of their first use."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from retailkit._core.paths import is_writable, name_key
from retailkit._core.records import RecordFormat
from retailkit._core.writing import holding
from retailkit.data.classes import CLASSES, merge_classes, read_classes
from retailkit.errors import FileError
from retailkit.project.project import STATE, Project, project_around

REMEMBERED = f"{STATE}/classes.json"
_FORMAT = RecordFormat("classes", "delete it")
_INPUTS = ("source", "target")


def project_class_ids(project: Project) -> tuple[str, ...]:
    """The project's classes in id order."""
    return merge_classes(project.classes(), _unlisted(project))


def number_classes(
    out: Path,
    source: Path,
    listed: Sequence[str],
    used: Iterable[str | None],
    *,
    earlier: Sequence[str] = (),
    first: Sequence[str] = (),
) -> tuple[str, ...]:
    """The class list for a dataset that is written to `out`. It is the project's, if these are the project's products.

    Args:
        out: The dataset.
        source: What it is made from.
        listed: The classes of its inputs.
        used: Those of which it has images. Any that the project does not know yet get its next ids.
        earlier: Its class list so far. Those ids stay, but the last goes once unlisted, as after a typing error.
        first: The classes to which the caller gives the first ids.
    """
    own = list(merge_classes(first, earlier, listed))
    while own and own[-1] not in (*first, *listed):
        own.pop()
    with suppress(FileError):  # the job itself does not need the project's files
        project = project_around(out) or project_around(source)
        if project and _is_about_products(project, source, own):
            used_keys = {name_key(name) for name in set(used) if name}
            present = [name for name in own if name_key(name) in used_keys]
            return merge_classes(first, project.classes(), _remember(project, present, set(earlier) - set(own)))
    return tuple(own)


def in_project_order(source: Path, classes: Sequence[str]) -> list[str]:
    """For a model, which gets no output for a class that it was not given. Those unknown to the project come last."""
    ids: dict[str, int] = {}
    with suppress(FileError):  # the job itself does not need the project's files
        project = project_around(source)
        ids = {name_key(name): at for at, name in enumerate(project_class_ids(project))} if project else {}
    return sorted(classes, key=lambda name: ids.get(name_key(name), len(ids)))


def disagreement(classes: Sequence[str], ids: Sequence[str]) -> str | None:
    """How two class lists of the same products differ in their ids. One may go on where the other ends."""
    if set(map(name_key, classes)).isdisjoint(map(name_key, ids)):
        return None
    pairs = enumerate(zip(classes, ids, strict=False))
    differing = (f"id {at} is {own}, not {other}" for at, (own, other) in pairs if name_key(own) != name_key(other))
    return next(differing, None)


def _is_about_products(project: Project, source: Path, classes: Sequence[str]) -> bool:
    is_input = source.resolve() in [(project.root / name).resolve() for name in _INPUTS]
    known = {*map(name_key, project_class_ids(project)), *_folders(project)}
    return is_input or not known.isdisjoint(map(name_key, classes))


def _folders(project: Project) -> set[str]:
    return {name_key(path.name) for name in _INPUTS for path in project.root.glob(f"{name}/*") if path.is_dir()}


def _unlisted(project: Project) -> list[str]:
    """A project from before 0.4 has them only in its outputs."""
    if (project.root / REMEMBERED).is_file():
        return list(map(str, _FORMAT.read(project.root / REMEMBERED, "classes")["classes"]))
    files = [*project.root.glob(f"splits/train/{CLASSES}"), *sorted(project.root.glob(f"synth/*/{CLASSES}"))]
    folders = _folders(project)
    return list(merge_classes(*(names for names in map(read_classes, files) if folders & set(map(name_key, names)))))


def _remember(project: Project, present: Sequence[str], dropped: set[str]) -> list[str]:
    """Add the classes that `products.csv` lacks to those that the project knows, and return them all."""
    if not is_writable(project.root):
        return [*_unlisted(project), *present]
    path = project.root / REMEMBERED
    path.parent.mkdir(exist_ok=True)
    with holding(path.with_suffix(".lock"), FileError(path, "is locked by another retailkit"), wait_s=10):
        listed = set(map(name_key, project.classes()))
        names = [name for name in merge_classes(_unlisted(project), present) if name_key(name) not in listed]
        while names and names[-1] in dropped and name_key(names[-1]) not in _folders(project):
            names.pop()
        _FORMAT.write(path, {"classes": names})
    return names
