from retailkit.data import Dataset
from retailkit.data.decisions import Decisions
from retailkit.demo.products import draw_front
from tests.adapt.samples import RECIPE
from tests.match.samples import NAMES, in_shop, packshot, save


def test_packshots_and_unlabelled_photos_give_a_classifier_that_heeds_the_review(cli, tmp_path):
    for number, name in enumerate(NAMES[:4]):
        save(packshot(draw_front(number)), tmp_path / "catalogue" / f"{name}.png")
        for seed in range(6) if number < 3 else ():
            folder = "photos" if seed < 4 else f"test/{name}"
            save(in_shop(draw_front(number), 10 * number + seed)[0], tmp_path / folder / f"{number}{seed}.jpg")
    (tmp_path / "tiny.toml").write_text("match = true\n" + RECIPE.replace("steps = 20", "steps = 60"))
    command = "adapt", "--source", "catalogue", "--target", "photos", "--recipe", "tiny.toml", "--mix", "O+shake"
    result = cli(*command, "--json").json
    assert result["classes"] == NAMES[:4] and f"record and test them first: {NAMES[3]}" in " ".join(result["notes"])
    scores = cli("evaluate", result["run"], "test", "--no-report", "--json").json
    assert scores["average"] > 0.8 and not any(scores["seen"].values())
    assert result["run"] == "runs/sdat-nvc" and not cli(*command, "--json").json["trained"]
    assert cli(*command, "--set", "warm_up.steps=1", "--json").json["run"] == "runs/sdat-nvc-2"

    matched = Dataset.open(tmp_path / "runs/matched")
    assert len(matched) == 12
    Decisions(matched.root).add({"hash": matched.samples[0].hash, "label": "new"})
    Decisions(matched.root).add({"hash": matched.samples[1].hash, "rejected": True})
    again = cli(
        "adapt",
        "--source",
        matched.root,
        "--method",
        "source-only",
        "--recipe",
        "tiny.toml",
        "--set",
        "match=false",
        "--set",
        "warm_up.steps=0",
        "--json",
    )
    assert again.json["classes"][-1] == "new" and "11 source" in again.stderr


def test_packshots_alone_give_a_classifier_and_a_target_adds_matching(cli, tmp_path):
    for number, name in enumerate(NAMES[:3]):
        save(packshot(draw_front(number)), tmp_path / "catalogue" / f"{name}.png")
        for seed in range(4):
            save(in_shop(draw_front(number), 10 * number + seed)[0], tmp_path / "test" / name / f"{number}{seed}.jpg")
    tiny = (
        "--backbone",
        "test_resnet",
        "--weights",
        "random",
        "--set",
        "images.size_px=48",
        "--set",
        "training.lr=0.005",
        *("--set", "training.backbone_lr_share=1.0", "--set", "training.frozen=0.25", "--set", "training.batch=18"),
    )
    command = "adapt", "--source", "catalogue", "--recipe", "packshots", *tiny, "--json"
    alone = cli(*command, "--set", "warm_up.steps=0", "--set", "training.steps=80", "-o", "alone").json
    assert alone["method"] == "source-only" and alone["classes"] == NAMES[:3]
    assert cli("evaluate", "alone", "test", "--no-report", "--json").json["forced"]["average"] > 0.8
    adapted = cli(
        *command, "--target", "test", "--set", "warm_up.steps=2", "--set", "training.steps=2", "-o", "run"
    ).json
    assert adapted["method"] == "sdat-nvc" and len(Dataset.open("run-matched")) == 12
