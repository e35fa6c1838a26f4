import os
import resource
import shutil
import signal

import pytest

from retailkit.data import Dataset, read_image
from retailkit.imaging.images import encode_image
from retailkit.synth import synthesise_dataset
from tests.samples import contents, photo, wait_for


def test_real_photos(cli, shared, tmp_path):
    for product in sorted((shared / "cartons/store").iterdir()):
        (tmp_path / "store" / product.name).mkdir(parents=True)
        for path in sorted(product.glob("*.jpg"))[:1]:
            shutil.copy(path, tmp_path / "store" / product.name)
    result = cli("synth", "store", "-o", "out", "--level", "M", "--pad", "--json").json
    made = Dataset.open(tmp_path / "out/MP")
    assert (result["written"], len(made), len(made.classes)) == (20, 20, 20)
    assert sorted(os.listdir(tmp_path / "out")) == ["MP", "MP-sheet.jpg"]
    assert made.read(made.samples[0])[:8].max() < 10
    cli("check", "out")


def test_bad_photos_are_named_and_the_rest_done(cli, source):
    (source / "cola/0.jpg").write_bytes((source / "cola/0.jpg").read_bytes()[:900])
    (source / "milk/gone.jpg").symlink_to("nowhere")
    result = cli("synth", source, "-o", "out", "--level", "E", "--level", "H", "--json", code=1)
    assert [problem["file"] for problem in result.json["problems"]] == ["cola/0.jpg", "milk/gone.jpg"]
    assert result.json["written"] == 10 and "cola/0.jpg: is cut off" in result.stderr


def test_inside_a_project_nothing_more_is_needed(cli, source, tmp_path):
    cli("synth", code=2)
    cli("init")
    (tmp_path / "products.csv").write_text("name\nmilk\ncola\n")
    (tmp_path / "retailkit.toml").write_text("seed = 4")
    cli("synth", "--level", "M", "--pad")
    assert Dataset.open(tmp_path / "synth/MP").classes == ("milk", "cola")
    assert cli("synth", "--level", "MP", "--seed", 4, "--json").json["written"] == 0
    assert cli("synth", "--level", "MP", "--seed", 0, "--json").json["written"] == 6
    cli("check")


def test_a_preview_writes_one_sheet(cli, source, tmp_path):
    cli("synth", source, "-o", "out", "--preview")
    assert os.listdir(tmp_path / "out") == ["preview-sheet.jpg"]
    assert read_image(tmp_path / "out/preview-sheet.jpg").shape[1] // 200 == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "-o", "out"], "nowhere: no such folder"),
        (["source", "-o", "out", "--level", "X"], "allowed: E, M, MP, H"),
        (["source", "-o", "out", "--hands", "source"], "retailkit hands import"),
        (["source", "-o", "source/cola/0.jpg"], "0.jpg"),
        (["source"], "-o"),
    ],
)
def test_errors_exit_with_2(cli, source, arguments, message):
    assert message in cli("synth", *arguments, "--json", code=2).json["error"]


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """A folder with 160 photos in `source`, and in `calm` what an undisturbed job makes of them."""
    folder = tmp_path_factory.mktemp("long-job")
    (folder / "source/cola").mkdir(parents=True)
    data = encode_image(photo())
    for number in range(160):
        (folder / f"source/cola/{number}.jpg").write_bytes(data)
    synthesise_dataset(folder / "source", folder / "calm", ["E", "M"], workers=1)
    return folder


@pytest.mark.parametrize("fault", ["ctrl-c", "kill", "kill-parent", "no-room"])
def test_the_same_command_finishes_an_interrupted_job(cli, spawn, long_job, fault):
    out = long_job / fault
    job = "synth", long_job / "source", "-o", out, "--level", "E", "--level", "M"
    command = *job, "--workers", 2
    if fault == "no-room":  # writes fail part-way, as on a full disk, and tear the manifest's last line
        process = spawn(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)))
    else:
        process = spawn(*command)
        wait_for(lambda: any((out / "M").glob("*/*.jpg")))
        send = os.kill if fault == "kill-parent" else os.killpg
        send(process.pid, signal.SIGINT if fault == "ctrl-c" else signal.SIGKILL)
    _, errors = process.communicate(timeout=60)  # returns only once the workers have gone too
    assert process.returncode == {"ctrl-c": 130, "no-room": 2}.get(fault, -9)
    assert "Traceback" not in errors
    assert 0 < cli(*job, "--workers", 1, "--json").json["written"] < 320
    assert contents(out) == contents(long_job / "calm")
