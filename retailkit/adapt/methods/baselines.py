"""The baselines: cross-entropy on labelled images."""

from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from retailkit.adapt.methods.method import Batch, BatchPlan, Method, StepResult


class SourceOnly(Method):
    uses_target = False

    def plan(self, step: int) -> BatchPlan:
        chosen, crops = self.draw(self.setup.source, step, 0)
        return BatchPlan({"images": [*crops, *self.decoys(step)]}, {"labels": self.setup.source.labels[chosen]})

    def backward(self, batch: Batch, step: int) -> StepResult:
        network = self.setup.network
        labels, logits = batch["labels"], network(batch["images"]).logits
        loss = open_set_cross_entropy(logits, labels)
        network.context.backward([loss], network.parameters())
        return StepResult({"cross_entropy": loss}, logits[: len(labels)])


class Supervised(SourceOnly):
    """Half of each batch is labelled target images."""

    uses_target = True
    uses_target_labels = True

    def plan(self, step: int) -> BatchPlan:
        source = super().plan(step)
        chosen, crops = self.draw(self.setup.target, step, 1)
        labels = [*self.setup.target.labels[chosen], *source.numbers["labels"]]
        return BatchPlan({"images": [*crops, *source.images["images"]]}, {"labels": labels})


def open_set_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Rows beyond the `labels` are decoys. Where there are any, their class is a further one whose logit is 0, so that
    the logits of a known product rise above 0 and those of an unknown one fall below it."""
    decoys = len(logits) - len(labels)
    if decoys:
        return cross_entropy(pad(logits, (0, 1)), pad(labels, (0, decoys), value=logits.shape[1]))
    return cross_entropy(logits, labels)
