import os
import shutil

import pytest

from retailkit._core.hashing import file_hash
from retailkit.data import results
from retailkit.data.decisions import Decisions
from retailkit.measure import grade_dataset
from retailkit.pipeline import check_dataset
from retailkit.split import split_dataset
from retailkit.synth import synthesise_dataset
from tests.samples import contents


@pytest.fixture(autouse=True)
def _for_any_job(monkeypatch):
    monkeypatch.setattr(results, "MIN_SECONDS", 0)


def worked(job, *arguments, **options):
    """The result, and whether any image was looked at."""
    told = []
    return job(*arguments, **options, progress=lambda *step: told.append(step)), bool(told)


def damage(path):
    """So that its size and time stay."""
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("out", ["out", "source/out"])
@pytest.mark.parametrize(
    ("change", "written"),
    [
        (lambda source, out: shutil.copy(source / "cola/0.jpg", source / "cola/new.jpg"), 1),
        (lambda source, out: shutil.copy(source / "cola/0.jpg", source / "cola/2.jpg"), 1),
        (lambda source, out: (out / "E/milk/1.jpg").unlink(), 1),
        (lambda source, out: damage(out / "E/milk/1.jpg"), 1),
        (lambda source, out: (out / "E-sheet.jpg").unlink(), 0),
    ],
)
def test_synthesis_is_skipped_until_any_file_changes(source, tmp_path, out, change, written):
    out = tmp_path / out
    synthesise_dataset(source, out, "E")
    synthesise_dataset(source, out, "E")
    result, looked = worked(synthesise_dataset, source, out, "E")
    assert (result.written, result.kept, looked) == (0, 6, False)
    change(source, out)
    result, looked = worked(synthesise_dataset, source, out, "E")
    assert looked and result.written == written


def test_other_arguments_are_another_job(source, tmp_path):
    synthesise_dataset(source, tmp_path / "out", "E")
    assert synthesise_dataset(source, tmp_path / "out", "E", seed=1).written == 6


def test_grading_and_splitting_answer_alike_until_a_review(source, tmp_path):
    split, graded = split_dataset(source, tmp_path / "splits"), grade_dataset(source)
    assert worked(grade_dataset, source) == (graded, False)
    assert worked(split_dataset, source, tmp_path / "splits") == (split, False)
    Decisions(source).add({"hash": file_hash(source / "cola/0.jpg"), "rejected": True})
    assert grade_dataset(source).images[0].rejected
    assert len(split_dataset(source, tmp_path / "splits").removed) == 1
    assert split_dataset(source, tmp_path / "splits").removed == ()


def test_a_check_goes_by_the_bytes_and_leaves_the_dataset_alone(source, tmp_path):
    before, first = contents(tmp_path), check_dataset(source)
    assert worked(check_dataset, source) == (first, False) and contents(tmp_path) == before
    damage(source / "cola/0.jpg")
    assert [[p.file for p in check_dataset(source).problems] for _ in range(2)] == [["cola/0.jpg"]] * 2


def test_a_damaged_or_unwritable_cache_costs_only_time(source, tmp_path, monkeypatch):
    monkeypatch.setenv("RETAILKIT_CACHE", str(tmp_path / "cache"))
    graded = grade_dataset(source)
    for cache in (files := list((tmp_path / "cache/caches").iterdir())):
        cache.write_bytes(b"damaged" * 1000)
    assert worked(grade_dataset, source) == (graded, True)
    assert worked(grade_dataset, source) == (graded, False)
    monkeypatch.setenv("RETAILKIT_CACHE", str(files[0]))
    assert worked(grade_dataset, source) == (graded, True)
