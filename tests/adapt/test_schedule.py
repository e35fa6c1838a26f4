import json

import pytest
import torch

from retailkit.adapt import train_classifier
from retailkit.adapt.methods.baselines import SourceOnly
from retailkit.adapt.run_files import read_metrics
from tests.adapt.samples import adapt


def record(run):
    return json.loads((run / "run.json").read_text())


def test_steps_grow_with_the_products_unless_they_are_given(cli, shop):
    said = cli(*adapt("--set", "products=2", "--set", "training.steps=2", "--set", "warm_up.batch=2")).stderr
    assert "warm-up: 24 steps" in said and "sdat-nvc: 2 steps" in said and "This will take about 1 minute" in said


def test_a_budget_shortens_the_run_and_it_resumes_on_that_schedule(shop):
    def train(**options):
        settings = {"minutes": 0.02, "warm_up.steps": 10**6, "checkpoint_s": 0}
        return train_classifier(
            shop / "photos", shop / "crops", shop / "run", recipe=shop / "tiny.toml", settings=settings, **options
        )

    def interrupt(done, total):
        if (shop / "run/run.json").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(progress=lambda *done: (shop / "run/checkpoint.safetensors").exists() and interrupt(*done))
    schedule = record(shop / "run")["schedule"]
    assert schedule["warm_up"]["steps"] < 10**4 and schedule["training"]["steps"] == 1
    assert train().trained and record(shop / "run")["schedule"] == schedule
    assert read_metrics(shop / "run")[-1]["step"] == schedule["warm_up"]["steps"] + 1
    assert not train().trained


def test_the_batch_is_halved_until_it_fits_and_a_given_one_is_named(cli, shop, monkeypatch):
    """There is no GPU to fill, so a large batch raises what one would."""
    backward = SourceOnly.backward

    def limited(self, batch, step):
        if len(batch["labels"]) > 12:
            raise torch.OutOfMemoryError
        return backward(self, batch, step)

    monkeypatch.setattr(SourceOnly, "backward", limited)
    (shop / "tiny.toml").write_text((shop / "tiny.toml").read_text().replace("batch = 8", "batch = 40"))
    said = cli(*adapt("--method", "source-only")).stderr
    assert "training.batch is lowered to 10" in said and "source-only: 24 steps of 10 images" in said
    refused = cli(*adapt("--method", "source-only", "--set", "training.batch=40", out="other"), code=2).stderr
    assert "ran out of memory; lower the settings training.batch" in refused
