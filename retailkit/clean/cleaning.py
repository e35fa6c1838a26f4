"""`clean_dataset`: weighs the evidence on each image."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from retailkit._core.paths import name_key, shown_name
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.clean.appearance import UNLABELLED, assign_folds, class_scores, strangeness
from retailkit.clean.features import backbone_features, colour_features
from retailkit.clean.findings import Finding, save_findings
from retailkit.data.dataset import as_catalogue, open_input
from retailkit.data.results import Result
from retailkit.data.sample import Sample
from retailkit.errors import RetailkitError, missing_extra
from retailkit.match.image_matching import find_matches
from retailkit.match.scoring import Match
from retailkit.match.search import Catalogue
from retailkit.measure.duplicates import find_originals
from retailkit.measure.measurements import Measurements, measure_images, plain_junk
from retailkit.measure.takes import take_of, track_of, with_named_takes

_BACKBONE = "facebook/dinov2-small"
_COLOUR_WEIGHT = 1.0
_DOUBTFUL_LOG_ODDS, _STRANGE, _STRANGE_IF_BLURRED = 3.5, 3.0, 4.5
_BLURRED_PX, _SURE_MATCH, _MAJORITY = 8, 0.9, 0.8


@dataclass(frozen=True)
class CleanResult(Result):
    """`images` has every image that can be read and is not rejected, the worst first. `evidence` names what was used,
    and `notes` say what would find more."""

    folder: Path
    images: tuple[Finding, ...]
    counts: dict[str, int]
    evidence: tuple[str, ...]


def clean_dataset(
    folder: StrPath,
    *,
    catalogue: StrPath | None = None,
    backbone: str = "auto",
    workers: int | None = None,
    progress: Progress | None = None,
) -> CleanResult:
    """Rank the images whose label may be wrong, that may be junk, or that repeat another. No image is changed.

    Args:
        folder: A dataset. Labels that were given in review are not doubted.
        catalogue: Packshots, against which the images are also matched.
        backbone: A timm model's name, "facebook/dinov2-small", or "none". "auto" is DINOv2 where torch is installed.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        A finding for each image. The review page shows them from then on.

    Raises:
        RetailkitError: The folder holds no images, or a backbone that was named cannot be loaded.

    Examples:
        >>> _ = shutil.copy("photos/cola/0.jpg", "photos/cola/again.jpg")
        >>> worst = clean_dataset("photos", backbone="none").images[0]
        >>> worst.file, worst.suspect, worst.original
        ('cola/again.jpg', 'duplicate', 'cola/0.jpg')
    """
    dataset, notes = open_input(folder), list[str]()
    packshots = Catalogue.read(as_catalogue(open_input(catalogue)), workers, progress) if catalogue else None
    measured = with_named_takes(measure_images(dataset, workers=workers, progress=progress))
    samples, problems, evidence = measured.samples, list(measured.problems), ["colours"]
    features = colour_features(dataset.root, samples, workers, progress)
    if (embedded := _embedded(dataset.root, samples, backbone, notes, progress)) is not None:
        evidence.append(_BACKBONE if backbone == "auto" else backbone)
    originals = find_originals(measured)
    findings = _by_appearance(measured, dataset.classes, features, embedded, originals)
    if packshots:
        searched, _, matches = find_matches(
            packshots, replace(dataset, samples=tuple(samples)), workers, progress, problems
        )
        by_file = {sample.file: match for sample, match in zip(searched, matches, strict=True)}
        findings = [_by_catalogue(finding, by_file.get(finding.file), packshots.products) for finding in findings]
        problems += packshots.problems
        evidence.append("the catalogue")
    findings = _by_track(samples, findings)
    findings = [_settled(finding, measured, index, originals) for index, finding in enumerate(findings)]
    save_findings(dataset.root, [sample.hash for sample in samples], findings)
    counted = Counter(finding.suspect for finding in findings)
    counts = {kind: counted[kind] for kind in ("label", "junk", "duplicate")}
    ranked = tuple(sorted(findings, key=lambda finding: -finding.score))
    return CleanResult(dataset.root, ranked, counts, tuple(evidence), notes=tuple(notes), problems=tuple(problems))


def _embedded(
    root: Path, samples: Sequence[Sample], backbone: str, notes: list[str], progress: Progress | None
) -> Pixels | None:
    if backbone == "none":
        return None
    try:
        if not (find_spec("torch") and find_spec("timm")):
            raise missing_extra("adapt", "a pretrained backbone")
        from retailkit.clean.backbone import BackboneEmbedder

        embedder = BackboneEmbedder(_BACKBONE if backbone == "auto" else backbone)
    except RetailkitError as error:
        if backbone != "auto":
            raise
        notes.append(f"colours alone do not tell a product from another object, but {error}")
        return None
    return backbone_features(root, samples, embedder, progress)


def _score(value: float, threshold: float) -> float:
    """From 0 to 1, and 0.5 at the threshold."""
    return (
        0.0 if math.isnan(value) else round(0.5 + 0.49 * (value - threshold) / (abs(value - threshold) + threshold), 4)
    )


def _by_appearance(
    measured: Measurements, classes: Sequence[str], colours: Pixels, embedded: Pixels | None, originals: dict[int, int]
) -> list[Finding]:
    """Each image is judged by the dataset's other takes or photos."""
    samples, ids = measured.samples, {name: index for index, name in enumerate(classes)}
    findings = [Finding(sample.file, sample.label) for sample in samples]
    labels = np.array([UNLABELLED if sample.label is None else ids[sample.label] for sample in samples], int)
    groups = [take_of(s) or s.origin_hash or originals.get(index, index) for index, s in enumerate(samples)]
    folds, usable = assign_folds(labels, groups), np.array([not plain_junk(measured, i) for i in range(len(samples))])
    features = colours if embedded is None else np.hstack([embedded, colours * np.float16(_COLOUR_WEIGHT)])
    candidates = labels[:, None]
    if len(np.setdiff1d(labels, [UNLABELLED])) > 1:
        scores = class_scores(features, labels, folds, usable)
        candidates = np.column_stack([labels, scores.guesses[:, :2]])
        rows = zip(scores.guesses[:, :3].tolist(), scores.alternatives(labels), scores.log_odds.tolist(), strict=True)
        for index, (guesses, other, log_odds) in enumerate(rows):
            score, finding = _score(log_odds, _DOUBTFUL_LOG_ODDS), findings[index]
            finding = replace(finding, score=score, guesses=tuple(classes[guess] for guess in guesses))
            if score >= 0.5:
                finding = _doubting(finding, classes[other], score, "it looks like")
            findings[index] = finding if finding.label else replace(finding, suggested=classes[other])
    if embedded is not None:
        strange = strangeness(embedded * np.float16(0.5**0.5), labels, candidates, folds)
        for index, (value, blur) in enumerate(zip(strange.tolist(), measured.blurs.tolist(), strict=True)):
            if (score := _score(value, _STRANGE_IF_BLURRED if blur > _BLURRED_PX else _STRANGE)) >= 0.5:
                findings[index] = _junk(
                    findings[index], max(score, findings[index].score), "it is unlike every product"
                )
            elif score > findings[index].score:
                findings[index] = replace(findings[index], score=score)
    return findings


def _by_catalogue(finding: Finding, match: Match | None, products: Sequence[str]) -> Finding:
    """A sure match outweighs appearance. A product that the catalogue lacks may be taken for its sibling flavour."""
    if match is None or match.product is None or match.confidence < _SURE_MATCH:
        return finding
    guesses = tuple(dict.fromkeys([match.product, *finding.guesses]))[:3]
    plain = Finding(finding.file, finding.label, guesses=guesses)
    if finding.label is None:
        return replace(plain, suggested=match.product)
    if name_key(finding.label).casefold() == name_key(match.product).casefold():
        return plain
    is_listed = name_key(finding.label) in map(name_key, products)
    if is_listed or finding.suspect == "label":
        return _doubting(plain, match.product, max(finding.score, 0.9 * match.confidence), "it matches the packshot of")
    return finding


def _by_track(samples: Sequence[Sample], findings: Sequence[Finding]) -> list[Finding]:
    """A track follows one product. So a label that differs from the rest of its track is doubted, and a doubt that the
    rest of the track does not share is dropped."""
    tracks, judged = defaultdict[object, list[int]](list), list(findings)
    for index, sample in enumerate(samples):
        tracks[track_of(sample)].append(index)
    for members in (members for track, members in tracks.items() if track is not None and len(members) > 4):
        votes = Counter(findings[index].suggested or findings[index].label for index in members)
        [(winner, number)] = votes.most_common(1)
        if winner is None or number < _MAJORITY * len(members):
            continue
        for index in members:
            finding = findings[index]
            if finding.label == winner and finding.suspect == "label":
                judged[index] = replace(finding, suspect=None, score=0.45, suggested=None, reason=None)
            elif finding.label not in (winner, None) and finding.suspect is None:
                judged[index] = _doubting(finding, winner, 0.6, "the rest of its track shows")
    return judged


def _settled(finding: Finding, measured: Measurements, index: int, originals: dict[int, int]) -> Finding:
    """What is certain overrides the rest: a person's decision, a blank or tiny image, and a repeated one."""
    sample = measured.samples[index]
    if sample.review.label and finding.suspect:
        finding = Finding(finding.file, finding.label, guesses=finding.guesses)
    if (cause := plain_junk(measured, index)) and not sample.review.difficulty:
        return _junk(finding, 1.0, cause)
    if index in originals and finding.suspect is None:
        original = measured.samples[originals[index]]
        score = 0.95 if original.hash == sample.hash or original.label != sample.label else 0.7
        return replace(
            finding, suspect="duplicate", score=score, reason=f"it repeats {original.file}", original=original.file
        )
    return finding


def _doubting(finding: Finding, suggested: str, score: float, how: str) -> Finding:
    return replace(
        finding, suspect="label", score=round(score, 4), suggested=suggested, reason=f"{how} {shown_name(suggested)}"
    )


def _junk(finding: Finding, score: float, reason: str) -> Finding:
    return replace(finding, suspect="junk", score=score, suggested=None, reason=reason)
