"""The baselines: cross-entropy on labelled images."""

from retailkit.adapt.methods.losses import open_set_cross_entropy
from retailkit.adapt.methods.method import Batch, Method, Outcome, Plan


class SourceOnly(Method):
    uses_target = False

    def plan(self, step: int) -> Plan:
        chosen, crops = self.draw(self.setup.source, step, 0)
        return Plan({"images": [*crops, *self.decoys(step)]}, {"labels": self.setup.source.labels[chosen].tolist()})

    def backward(self, batch: Batch, step: int) -> Outcome:
        network = self.setup.network
        labels, logits = batch["labels"], network(batch["images"]).logits
        loss = open_set_cross_entropy(logits, labels)
        network.context.backward([loss], network.parameters())
        return Outcome({"cross_entropy": loss}, logits[: len(labels)])


class Supervised(SourceOnly):
    """Half of each batch is labelled target images."""

    uses_target = uses_target_labels = True

    def plan(self, step: int) -> Plan:
        (source, labels), (chosen, crops) = super().plan(step), self.draw(self.setup.target, step, 1)
        known = self.setup.target.labels[chosen].tolist()
        return Plan({"images": [*crops, *source["images"]]}, {"labels": [*known, *labels["labels"]]})
