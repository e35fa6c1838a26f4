"""Holds the formulas to the outputs of their authors' implementations."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from retailkit.adapt.device import DeviceContext
from retailkit.adapt.methods import dcc, sdat
from retailkit.adapt.methods.clustering import ClusterMatcher
from retailkit.adapt.methods.method import Setup
from retailkit.adapt.network import Network
from retailkit.adapt.recipes import load_training_recipe
from retailkit.adapt.trainer import build_optimiser, set_learning_rate


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared.parent / "reference-values.json").read_text())


def tensors(values, *keys):
    return [torch.from_numpy(np.array(values[key])) for key in keys]


@pytest.mark.parametrize("temperature", ["0.1", "0.5", "0.7"])
def test_nvc(reference, temperature):
    loss = sdat.nvc_loss(*tensors(reference["nvc"], "anchor", "positive", "negative"), float(temperature))
    assert float(loss) == pytest.approx(reference["nvc"]["loss_by_temperature"][temperature], abs=1e-6)


def test_mcc(reference):
    values = reference["mcc"]
    assert float(sdat.mcc_loss(*tensors(values, "logits"), values["temperature"])) == pytest.approx(
        values["loss"], abs=1e-6
    )


def test_cdd(reference):
    source, target = (rows.view(3, 4, -1) for rows in tensors(reference["cdd"], "source", "target"))
    assert float(dcc.cdd_loss(source, target)) == pytest.approx(reference["cdd"]["cdd"], abs=1e-4)


def test_prototypes(reference):
    values = reference["prototypes"]
    bank, features, clusters, after = tensors(values, "bank", "features", "clusters", "bank_after")
    moved = dcc.update_prototypes(bank, features, clusters)
    assert (moved - after).abs().max() < 1e-6
    loss = dcc.prototype_loss(moved, features, clusters, values["temperature"])
    assert float(loss) == pytest.approx(values["loss"], abs=1e-6)


def test_consensus(reference):
    values = reference["consensus"]
    matcher = ClusterMatcher(*(np.array(values[key]) for key in ("source", "source_labels", "target")))
    found = matcher.match(np.array(values["target_clusters"]))
    assert sorted([label, cluster] for cluster, label in enumerate(found.classes) if label >= 0) == values["pairs"]
    assert found.consensus == pytest.approx(values["score"], abs=1e-6)


class TinyBackbone(nn.Linear):
    width = 7

    def early(self, images):
        return images

    def late(self, values):
        return self(values).tanh()


def test_three_whole_steps_of_sdat_nvc(reference):
    values = reference["sdat_nvc_steps"]
    recipe = load_training_recipe("retail71-vit-small", {"sdat.discriminator": 5})
    network = Network(TinyBackbone(6, 7), 4, 3, True, DeviceContext("cpu")).double()
    method = sdat.SdatNvc(Setup(network, recipe, recipe.training, None, None, (0,), 0)).double()
    critic = method.discriminator
    layers = {"backbone": network.backbone, "head": network.head, "disc_out": critic[6]}
    layers |= {"bottleneck_linear": network.bottleneck[0], "bottleneck_norm": network.bottleneck[1]}
    layers |= {"disc_linear1": critic[0], "disc_norm1": critic[1], "disc_linear2": critic[3], "disc_norm2": critic[4]}
    weights = dict(nn.ModuleDict(layers).named_parameters())
    assert weights.keys() == values["weights"].keys()
    for name, weight in weights.items():
        weight.data.copy_(*tensors(values["weights"], name))

    optimiser = build_optimiser(method)
    for step, given in enumerate(values["batches"]):
        batch = dict(zip(given, tensors(given, *given), strict=True))
        batch["images"] = torch.cat([batch.pop("source"), batch.pop("target")])
        set_learning_rate(optimiser, recipe.training, step)
        method.backward(batch, step)
        optimiser.step()
    assert step == 2
    for name, weight in weights.items():
        assert (weight - tensors(values["weights_after"], name)[0]).abs().max() < 1e-6, name
