import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from retailkit._core.hashing import file_hash
from retailkit._core.writing import locked
from retailkit.adapt import evaluate_run, open_run, train_classifier
from retailkit.adapt.run_files import read_metrics
from retailkit.data import read_image
from retailkit.data.decisions import Decisions
from retailkit.pipeline import run_adaptation
from tests.adapt.samples import BRIEF, RECIPE, adapt, briefly, weights, write_domain
from tests.review.samples import review
from tests.samples import contents, write_hands

LOSSES = {
    "source-only": set(),
    "supervised": set(),
    "sdat": {"mcc", "cdan"},
    "sdat-nvc": {"mcc", "cdan", "nvc"},
    "dcc": {"cdd", "prototypes"},
}


@pytest.mark.parametrize("method", LOSSES)
def test_every_method_learns_and_records_its_losses(cli, trained, method):
    before = contents(trained / "photos"), contents(trained / "crops")
    run, target = {"sdat-nvc": ("run", "crops"), "dcc": ("dcc", "open")}.get(method, ("new", "crops"))
    assert cli(*adapt("--method", method, "--json", out=run, target=target)).json["classes"] == ["cola", "milk", "tea"]
    assert cli("evaluate", run, "test", "--no-report", "--json").json["forced"]["average"] > 0.85
    rows = read_metrics(trained / run)
    assert [(row["step"], row["phase"]) for row in rows] == [(10, "warm-up"), (20, "warm-up"), (26, method)]
    assert rows[-1].keys() & set().union(*LOSSES.values()) == LOSSES[method]
    board = EventAccumulator(str(trained / run / "tensorboard")).Reload().Scalars("cross_entropy")
    assert [event.value for event in board] == pytest.approx([row["cross_entropy"] for row in rows])
    assert json.loads((trained / run / "run.json").read_text())["recipe"]["sdat"]["rho"] == 0.02
    assert before == (contents(trained / "photos"), contents(trained / "crops"))


@pytest.mark.parametrize(
    ("command", "run", "target"), [(briefly, "brief", "crops"), (partial(adapt, "--method", "dcc"), "dcc", "open")]
)
def test_renaming_the_targets_folders_and_files_changes_nothing(cli, trained, command, run, target):
    for number, path in enumerate(sorted((trained / target).rglob("*.png"), reverse=True)):
        (trained / "renamed" / ("tea", "x")[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, trained / "renamed" / ("tea", "x")[number % 2] / f"{number * 7 % 31}.png")
    cli(*command(out="again", target="renamed"))
    assert weights(trained / "again") == weights(trained / run)


def test_the_seed_and_the_targets_pixels_matter_and_workers_and_the_cache_do_not(cli, trained):
    cli(*briefly("--workers", 1, "--set", "cache_mb=0", out="same"))
    cli(*briefly("--seed", 1, out="seed"))
    cli(*briefly(out="target", target="test"))
    assert weights(trained / "same") == weights(trained / "brief")
    assert len({weights(trained / name) for name in ("brief", "seed", "target")}) == 3


def test_supervised_learns_a_product_that_only_the_target_has(cli, trained):
    cli(
        *adapt(
            "--method",
            "supervised",
            "--set",
            "warm_up.steps=0",
            "--set",
            "training.steps=30",
            "--set",
            "training.lr=0.004",
            out="new",
            target="open",
        )
    )
    assert open_run(trained / "new")(read_image(trained / "open/soap/0.png")).label == "soap"
    assert cli("evaluate", "new", "open", "--no-report", "--json").json["seen"]["with_labels"] == 24


def test_a_finished_run_is_left_and_another_is_not_written_over_it(cli, trained):
    before = contents(trained / "run")
    assert not cli(*adapt("--json")).json["trained"]
    assert "another training.steps (6)" in cli(*adapt("--set", "training.steps=7"), code=2).stderr
    assert "other images" in cli(*adapt(target="test"), code=2).stderr
    assert "is not a run" in cli(*adapt(out="photos"), code=2).stderr
    assert contents(trained / "run") == before


def test_two_trainers_do_not_share_a_run(cli, shop):
    with locked(shop / "run"):
        assert "another retailkit is writing" in cli(*adapt(), code=2).stderr


def test_a_project_needs_no_arguments_and_never_trains_on_its_test_crops(cli, shop):
    cli("init")
    shutil.copytree("photos", "source", dirs_exist_ok=True)
    (shop / "products.csv").write_text("name\ntea\nmilk\ncola\n")
    short = ("images.size_px=32", "warm_up.steps=2", "training.steps=2", "discriminant.images=4")
    short += ("warm_up.batch=4", "training.batch=4")
    tiny = "--backbone", "test_resnet", "--weights", "random", *(f"--set={setting}" for setting in short)
    shutil.copytree("test/easy", "target", dirs_exist_ok=True)
    assert "retailkit split" in cli("adapt", *tiny, code=2).stderr
    shutil.copytree("crops", "splits/train")
    shutil.copytree("test", "splits/test")
    (shop / "mine.toml").write_text('extends = "E"')
    cli("synth", "--level", "M", "--recipe", "mine.toml", "--pad")
    first = cli("adapt", *tiny, "--json").json
    assert first["run"] == "runs/sdat-nvc" and first["classes"] == ["tea", "milk", "cola"]
    assert first["notes"][:2] == ["Level MP is read from synth/MP", "Level mineP is read from synth/mineP"]
    assert json.loads((shop / "runs/sdat-nvc/run.json").read_text())["recipe"]["mix"] == "O+MP+mineP"
    assert set(cli("evaluate", first["run"], "--no-report", "--json").json["seen"].values()) == {0}
    shutil.copy("crops/tea/0.png", "source/tea/new.png")
    second = cli("adapt", *tiny, "--json").json
    assert second["run"] == "runs/sdat-nvc-2" and "on the fly" in second["notes"][0]


def test_lists_and_several_sources_join_and_bad_images_are_listed(cli, shop):
    write_domain(shop / "more", ("soap",), count=1)
    (shop / "list.txt").write_text("more/soap/0.png 0\n")
    (shop / "crops/cola/cut.jpg").write_bytes(b"\xff\xd8\xff")
    result = cli(
        *briefly("--source", "list.txt", "--method", "sdat", "--set", "training.batch=20", "--json"), code=1
    ).json
    assert result["classes"] == ["cola", "milk", "tea", "soap"] and "have one image" in result["notes"][0]
    assert [problem["file"] for problem in result["problems"]] == ["crops/cola/cut.jpg"]


def test_dcc_says_when_it_matches_too_little(cli, shop):
    write_domain(shop / "few", ("soap",), count=2)
    assert "CDD was left out" in cli(*briefly("--method", "dcc", target="few")).stderr


def test_starting_from_a_run_keeps_its_ids_its_skill_and_what_it_saw(cli, trained):
    write_domain(trained / "later", ("soap", "milk"), seed=5)
    steps = "--set", "warm_up.steps=0", "--set", "training.steps=1", "--set", "training.lr=1e-6"
    options = "--source", "later", "--method", "source-only", "--recipe", "tiny.toml", "--start-from", "run"
    result = cli("adapt", *options, *steps, "--json").json
    assert result["classes"] == ["cola", "milk", "tea", "soap"]
    scores = cli("evaluate", result["run"], "crops", "--no-report", "--json").json
    assert scores["forced"]["average"] > 0.85 and scores["seen"]["without_labels"] == 18


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_on(cli, trained, precision):
    cli(*briefly("--start-from", "run", "--method", "sdat", "--set", f"precision={precision}", out="half"))
    assert cli("evaluate", "half", "test", "--no-report", "--json").json["average"] > 0.85


def test_a_call_reports_to_its_listener_and_leaves_the_callers_generator_alone(shop):
    before, said = torch.get_rng_state(), []
    options = {"method": "source-only", "recipe": shop / "tiny.toml", "settings": BRIEF, "say": said.append}
    open_run(run_adaptation(str(shop / "photos"), None, shop / "run", **options).trained.run)
    assert torch.equal(torch.get_rng_state(), before) and "source-only: 2 steps of 4 images" in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "dann"], "allowed: source-only"),
        (["--mix", "O+X"], "in the mix 'O+X'"),
        (["--set", "training.step=3"], "did you mean steps"),
        (["--set", "training.steps"], "KEY=VALUE"),
        (["--set", "training.batch=1"], "a whole number from 2"),
        (["--recipe", "gpu"], "neither a recipe nor a file"),
        (["--backbone", "resnet81"], "not a timm model"),
        (["--backbone", "resnet18.none"], "resnet18.a1_in1k"),
        (["--weights", "gone.pt"], "gone.pt: no such file"),
        (["--weights", "tiny.toml"], "is damaged"),
        (["--device", "cuda:99"], "is not there"),
        (["--source", "photos/cola"], "has no labels"),
    ],
)
def test_bad_settings_are_explained_and_leave_no_run(cli, shop, flags, words):
    assert words in cli(*adapt(*flags), code=2).stderr
    assert not (shop / "run").exists()


def test_one_product_or_no_target_is_refused(cli, shop):
    write_domain(shop / "one", ("tea",))
    assert "needs two" in cli("adapt", "--source", "one", "--method", "source-only", code=2).stderr
    assert "give --target" in cli("adapt", "--source", "photos", "--method", "sdat", code=2).stderr


def test_a_product_with_no_image_keeps_its_id_and_is_learnt_once_it_has_some(cli, shop):
    (shop / "photos/classes.txt").write_text("soap\ncola\nmilk\ntea\n")
    assert "have no image, and will not be recognised: soap" in cli(*briefly()).stderr
    write_domain(shop / "photos", ("soap",))
    soap = read_image(shop / "photos/soap/0.png")
    classifier = open_run(shop / "run")
    probabilities = classifier.score(classifier.view(soap)[None]).probabilities[0]
    assert classifier.card.classes[0] == "soap" and probabilities[0] == probabilities.min() < probabilities.max()
    whole = "--set", "adding.warm_up=1", "--set", "adding.lr=1"
    cli(*adapt("--start-from", "run", "--method", "source-only", *whole, out="later"))
    assert open_run(shop / "later")(soap).label == "soap"


def test_a_run_that_has_not_learnt_its_source_says_so(cli, shop):
    assert "give it more steps" in cli(*adapt("--method", "source-only", "--set", "warm_up.lr=1e-9")).stderr


def test_a_warm_up_and_a_run_that_starts_from_it_equal_one_run(cli, trained):
    phase = (f"--set=training.{change}" for change in ("steps=20", "batch=12", "lr=0.004"))
    cli(*adapt("--method", "source-only", "--set", "warm_up.steps=0", *phase, out="first"))
    cli(*adapt("--start-from", "first", "--set", "warm_up.steps=0", out="second"))
    assert weights(trained / "second") == weights(trained / "run")


def test_adding_a_product_is_shorter_keeps_the_ids_and_compares_old_with_new(cli, trained):
    for folder, seed in ("photos", 0), ("crops", 1), ("test/easy", 2):
        write_domain(trained / folder, ("soap",), seed=seed)
    (trained / "tiny.toml").write_text(RECIPE.replace("steps = 20", "steps = 100"))
    done = cli(*adapt("--start-from", "run", "--test", "test", "--json", out="more"))
    assert done.json["classes"] == ["cola", "milk", "tea", "soap"] and done.json["added"] == ["soap"]
    assert "warm-up: 30 steps" in done.stderr and done.json["after"]["average"] > 0.9
    assert done.json["after"]["seen"] == {"with_labels": 0, "without_labels": 0, "same_take": 0}
    assert cli("evaluate", "more", "crops", "--no-report", "--json").json["seen"]["with_labels"] == 0
    for remember in "true", "false":
        cli(*briefly("--start-from", "run", "--method", "sdat", "--set", f"adding.remember={remember}", out=remember))
    assert weights(trained / "true") != weights(trained / "false")
    rows = {line.split()[0]: line.split()[1:] for line in done.stderr.splitlines()}
    assert rows["soap"] == ["-", "100.0"] and rows["cola"] == ["100.0", "100.0", "+0.0"]
    assert "Mean of the 3 in all runs" in cli("evaluate", "run", "more", "test", "--no-report").stdout


def test_review_decisions_reach_levels_on_disk_and_scores(cli, trained):
    cli("synth", "photos", "-o", "synth", "--level", "E")
    Decisions(Path("photos")).add({"hash": file_hash("photos/cola/0.png"), "rejected": True})
    done = cli(*briefly("--mix", "O+E", "--synth", "synth", "--method", "source-only", out="again"))
    assert "Level E is read from" in done.stderr and "34 source" in done.stderr
    assert cli("evaluate", "run", "photos", "--no-report", "--json").json["overall"]["images"] == 17


@pytest.mark.parametrize("change", ["recipe", "hands"])
def test_an_outdated_level_is_never_trained_on(cli, shop, change):
    (shop / "mine.toml").write_text('extends = "E"')
    hands = write_hands(shop / "hands", range(2))
    cli("synth", "photos", "-o", "synth", "--recipe", "mine.toml", "--hands", hands)
    options = "--mix", "O+mine.toml", "--synth", "synth", "--method", "source-only", "--json"
    assert cli(*briefly(*options)).json["notes"][0] == "Level mine is read from synth/mine"
    if change == "recipe":
        (shop / "mine.toml").write_text('extends = "E"\nnoise.sigma = 40')
    else:
        write_hands(hands, [5])
    note = cli(*briefly(*options, out="again")).json["notes"][0]
    assert "on the fly" in note and {"recipe": "recipe.noise.sigma", "hands": "in hands"}[change] in note


def test_rejected_crops_are_not_adapted_to(cli, shop):
    review("crops", "cola/0.png", rejected=True)
    assert "17 target" in cli(*briefly()).stderr
    assert file_hash("crops/cola/0.png") not in (shop / "run/seen.json").read_text()


def test_starting_from_a_run_keeps_its_own_recipe_and_shortens_it_only_once(cli, shop):
    def recipe(run):
        return json.loads((shop / run / "run.json").read_text())["recipe"]

    write_domain(shop / "first", ("cola", "milk"))
    (shop / "tiny.toml").write_text('method = "source-only"' + RECIPE.replace("steps = 20", "steps = 7"))
    cli("adapt", "--source", "first", "--target", "crops", "--recipe", "tiny.toml", "--set", "sdat.rho=0.07", "-o", "a")
    (shop / "tiny.toml").unlink()
    cli("adapt", "--source", "first", "--target", "crops", "--start-from", "a", "-o", "same")
    assert recipe("same") == recipe("a")
    cli("adapt", "--source", "photos", "--target", "crops", "--start-from", "a", "-o", "b")
    write_domain(shop / "photos", ("soap",))
    cli("adapt", "--source", "photos", "--target", "crops", "--start-from", "b", "-o", "c")
    assert recipe("b") == recipe("c") and (recipe("c")["warm_up"]["steps"], recipe("c")["sdat"]["rho"]) == (2, 0.07)


def test_adaptation_helps_under_a_shift_of_light(tmp_path):
    """The camera's haze takes the products' colours far from the photos', which leaves source-only training wrong."""
    write_domain(tmp_path / "photos", count=8)
    write_domain(tmp_path / "crops", count=8, seed=1, haze=110)
    recipe = tmp_path / "tiny.toml"
    recipe.write_text(RECIPE)

    def accuracy(method):
        folders = tmp_path / "photos", tmp_path / "crops", tmp_path / method
        run = train_classifier(*folders, recipe=recipe, method=method, settings={"training.steps": 30}).run
        return evaluate_run(run, tmp_path / "crops", report=False).forced.average

    assert accuracy("sdat-nvc") - accuracy("source-only") > 0.2


def test_dcc_finds_fewer_clusters_than_the_source_has_products(shop):
    write_domain(shop / "photos", ("soap",))
    write_domain(shop / "two", ("cola", "milk"), count=24, seed=1)
    settings = {"dcc.tolerance": 0.0, "dcc.cdd_cross_entropy": True, "training.frozen_batch_norm": True}
    run = train_classifier(
        shop / "photos", shop / "two", shop / "run", recipe=shop / "tiny.toml", method="dcc", settings=settings
    ).run
    assert evaluate_run(run, shop / "two", report=False).average == 1
    assert "cdd_cross_entropy" in read_metrics(run)[-1]
