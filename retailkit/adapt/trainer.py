"""The one training loop: a source-only warm-up, then the method. It can be killed at any moment and resumed."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from retailkit._core.types import Progress
from retailkit.adapt.fitting import RunCalibration, fit_head
from retailkit.adapt.methods import METHODS
from retailkit.adapt.methods.method import Batch, Method, Setup, load_batches
from retailkit.adapt.network import Network
from retailkit.adapt.recipe import Phase
from retailkit.adapt.run_files import MetricsLog, read_tensors, write_tensors
from retailkit.errors import RetailkitError, first_few
from retailkit.predict.discriminant import Discriminant
from retailkit.project.runs import CHECKPOINT, MODEL

_STEPS_PER_ROW = 10
_LEARNT = 0.7


class TrainingFailed(RetailkitError):
    """Training collapsed or met a NaN."""


@dataclass
class Position:
    """`step` counts over both phases. `data_s` is the part of `seconds` spent waiting for images and views."""

    step: int = 0
    seconds: float = 0.0
    data_s: float = 0.0


class Trainer:
    """`steps_before` are those of a run that this one starts from. It continues with new batches, as a phase does."""

    def __init__(
        self, setup: Setup, run: Path, steps_before: int, say: Callable[[str], None], progress: Progress | None
    ) -> None:
        self._steps_before = steps_before
        self.setup, self.run, self.say, self.progress = setup, run, say, progress
        self.network, self.context = setup.network, setup.network.context
        self.position, self.monitor = Position(), CollapseMonitor(setup.network.head.out_features)
        self.notes: list[str] = []
        self.discriminant: Discriminant | None = None
        self._saved: dict[str, dict[str, torch.Tensor]] = {}
        self._saved_at = -np.inf
        if (run / CHECKPOINT).is_file():
            self._saved, note = read_tensors(run / CHECKPOINT)
            self.network.load_state_dict(self._saved["network"])
            self.position, self.monitor = Position(**note["position"]), CollapseMonitor(**note["health"])
            if note["scaler"] and self.context.scaler.is_enabled():
                self.context.scaler.load_state_dict(note["scaler"])
            say(f"Resuming from step {self.position.step:,}")
        self._log = MetricsLog(run, self.position.step) if self.context.rank == 0 else None

    def train(self) -> None:
        """Train to the end, and write the model. Raises `TrainingFailed`."""
        recipe = self.setup.recipe
        try:
            if self.position.step < recipe.warm_up.steps:
                self._phase("warm-up", METHODS["source-only"], replace(self.setup, phase=recipe.warm_up), 0)
            method = self._phase(recipe.method, METHODS[recipe.method], self.setup, recipe.warm_up.steps)
        finally:
            if self._log:
                self._log.close()
        if (accuracy := self.monitor.last_accuracy) is not None and accuracy < _LEARNT:
            self.notes.append(
                f"The run ends with a training accuracy of only {accuracy:.0%}; give it more steps, "
                "as with the setting warm_up.steps, and look for wrong labels"
            )
        parts = {"network": self.network.state_dict(), "unknown": method.exported()}
        if recipe.discriminant.images:
            started = time.perf_counter()
            discriminant, calibration, unlisted = fit_head(self.setup, self.progress)
            if parts["unknown"]:  # DCC has a rule of its own
                calibration = RunCalibration(calibration.temperature)
            else:
                self.discriminant = discriminant
                parts["discriminant"] = {name: torch.tensor(array) for name, array in discriminant.arrays().items()}
            if unlisted:
                files = first_few([item.photo.sample.file for item in unlisted])
                self.notes.append(
                    f"{len(unlisted):,} target images seem to show products that the source lacks, and images like "
                    f"them will get no label: {files}. If they are of known products, label them and train again"
                )
            if self.context.rank == 0:
                calibration.write(self.run, from_training=calibration)
            self.position.seconds += time.perf_counter() - started
        if self.context.rank == 0:
            write_tensors(self.run / MODEL, parts, {})

    def _phase(self, name: str, kind: type[Method], setup: Setup, first: int) -> Method:
        setup = replace(setup, seed=(*setup.seed, self._steps_before + first))
        phase = setup.phase
        self.say(f"{name}: {phase.steps:,} steps of {phase.batch} images")
        self.context.broadcast(self.network.buffers())
        self.network.train().backbone.freeze(phase.frozen, phase.frozen_batch_norm)
        _seed_torch(*setup.seed)
        method = kind(setup).to(self.context.device)
        optimiser = build_optimiser(self.network, method, phase)
        if self._saved and self.position.step > first:
            self._restore(method, optimiser)
        self._saved = {}
        rows: list[dict[str, float]] = []
        clock = time.perf_counter()
        while (step := self.position.step - first) < phase.steps:
            steps = range(step, method.prepare(step))
            waiting = time.perf_counter()
            for step, batch in zip(steps, load_batches(method.plan, steps, self.context, setup.workers), strict=True):
                self.position.data_s += time.perf_counter() - waiting
                rows.append(self._step(method, optimiser, batch, step))
                self.position.step += 1
                self.position.seconds += time.perf_counter() - clock
                clock = time.perf_counter()
                if (step + 1) % _STEPS_PER_ROW == 0 or step + 1 == phase.steps:
                    self._record(name, rows, method)
                    self._save(method, optimiser)
                if self.progress:
                    self.progress(step + 1, phase.steps)
                waiting = time.perf_counter()
        method.finish()
        self.position.seconds += time.perf_counter() - clock
        self.notes += dict.fromkeys(method.notes)
        return method

    def _step(self, method: Method, optimiser: Any, batch: Batch, step: int) -> dict[str, float]:
        rate = set_learning_rate(optimiser, method.setup.phase, step)
        _seed_torch(*method.setup.seed, step, self.context.rank)  # for dropout
        outcome = method.backward(batch, step)
        losses = {name: float(loss.detach()) for name, loss in outcome.losses.items()}
        right = outcome.source_logits.argmax(1) == batch["labels"]
        row = {**losses, "source_accuracy": float(right.float().mean()), "lr": rate}
        choices = []
        if outcome.target_logits is not None:
            confidence, chosen = outcome.target_logits.detach().softmax(1).max(1)
            row["target_confidence"], choices = float(confidence.mean()), chosen.tolist()
        if fault := self.monitor.fault(losses, right.tolist(), choices):
            raise TrainingFailed(f"at step {self.position.step + 1:,}, {fault}")
        self.context.scaler.step(optimiser)
        self.context.scaler.update()
        return row

    def _record(self, phase: str, rows: list[dict[str, float]], method: Method) -> None:
        names = dict.fromkeys(name for row in rows for name in row)
        means = {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
        rows.clear()
        if self._log:
            figures = {name: float(f"{value:.5g}") for name, value in (means | method.figures()).items()}
            self._log.add({"step": self.position.step, "phase": phase, **figures})

    def _save(self, method: Method, optimiser: Any) -> None:
        network = self.network.state_dict()
        if not torch.stack([tensor.sum().isfinite() for tensor in network.values()]).all():
            raise TrainingFailed(f"at step {self.position.step:,}, the weights became NaN or infinite")
        if self.context.rank or time.monotonic() - self._saved_at < self.setup.recipe.checkpoint_s:
            return
        states = optimiser.state_dict()["state"]
        parts = {
            "network": network,
            "unknown": {name: tensor.clone() for name, tensor in method.exported().items()},
            "method": method.state_dict(),
            "optimiser": {f"{index}.{name}": value for index, state in states.items() for name, value in state.items()},
        }
        note = {"position": asdict(self.position), "health": asdict(self.monitor)}
        write_tensors(self.run / CHECKPOINT, parts, note | {"scaler": self.context.scaler.state_dict()})
        self._saved_at = time.monotonic()

    def _restore(self, method: Method, optimiser: Any) -> None:
        saved = self._saved.get("method", {})
        for name, _ in list(method.named_buffers(recurse=False)):  # their shapes may have changed
            setattr(method, name, saved[name].to(self.context.device))
        method.load_state_dict(saved)
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        states: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in self._saved.get("optimiser", {}).items():
            index, name = key.split(".")
            # A fused optimiser takes its state to lie in memory as the parameter does.
            laid_out = torch.empty_like(parameters[int(index)]).copy_(tensor) if tensor.ndim else tensor
            states.setdefault(int(index), {})[name] = laid_out
        optimiser.load_state_dict(optimiser.state_dict() | {"state": states})


def _seed_torch(*key: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


_WARM_UP_FRACTION = 0.05


def build_optimiser(network: Network, method: nn.Module, phase: Phase) -> Any:
    above = [*network.bottleneck.parameters(), *network.head.parameters(), *method.parameters()]
    groups = [
        {"params": [p for p in network.backbone.parameters() if p.requires_grad], "lr_scale": phase.backbone_lr_share},
        {"params": above, "lr_scale": 1.0},
    ]
    if phase.optimiser == "adamw":
        return torch.optim.AdamW(groups, phase.lr, weight_decay=phase.weight_decay, fused=True)
    return torch.optim.SGD(groups, phase.lr, momentum=0.9, nesterov=True, weight_decay=phase.weight_decay)


def set_learning_rate(optimiser: Any, phase: Phase, step: int) -> float:
    """Set the rate for a step, counted from 0, and return it. "cosine" rises briefly first, and ends near 0."""
    if phase.schedule == "inverse":
        rate = phase.lr * (1 + 0.001 * step) ** -0.75
    else:
        rise = min(1, (step + 1) / (_WARM_UP_FRACTION * phase.steps))
        rate = phase.lr * rise * (1 + math.cos(math.pi * step / phase.steps)) / 2
    for group in optimiser.param_groups:
        group["lr"] = rate * group["lr_scale"]
    return rate


_WINDOW_IMAGES = 200


@dataclass
class CollapseMonitor:
    """Judges windows of 200 source images against the best earlier window. Its fields are kept in a checkpoint."""

    classes: int
    best_accuracy: float = 0.0
    last_accuracy: float | None = None
    least_crowding: float = 1.0
    right: list[bool] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    target_choices: list[int] = field(default_factory=list)

    def fault(self, losses: dict[str, float], right: list[bool], target_choices: list[int]) -> str | None:
        """Take in one step, and say what has gone wrong, if anything."""
        for name, value in losses.items():
            if not math.isfinite(value):
                return f"the {name} loss became {'NaN' if math.isnan(value) else 'infinite'}"
        self.right += right
        self.losses.append(losses["cross_entropy"])
        self.target_choices += target_choices
        return self._judge_window() if len(self.right) >= _WINDOW_IMAGES else None

    def _judge_window(self) -> str | None:
        accuracy, loss, chance = float(np.mean(self.right)), float(np.median(self.losses)), 1 / self.classes
        crowding = np.bincount(self.target_choices).max() / len(self.target_choices) if self.target_choices else None
        self.right, self.losses, self.target_choices = [], [], []
        if loss > 5 * math.log(self.classes) + 2:
            return f"training diverged: the loss on the source is {loss:.3g}, far above that of guessing"
        if self.best_accuracy - chance > 0.3 and accuracy - chance < (self.best_accuracy - chance) / 3:
            return f"training collapsed: accuracy on the source fell from {self.best_accuracy:.0%} to {accuracy:.0%}"
        if crowding is not None and crowding > 0.95 and self.least_crowding < 0.5:
            return f"training collapsed: {crowding:.0%} of the target images are classified as one product"
        self.best_accuracy, self.last_accuracy = max(self.best_accuracy, accuracy), accuracy
        self.least_crowding = min(self.least_crowding, float(crowding or 1))
        return None
