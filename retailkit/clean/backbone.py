"""A frozen, pretrained backbone. It needs torch, so it is imported only where that is installed."""

from collections.abc import Sequence

import numpy as np
import torch

from retailkit._core.types import Pixels
from retailkit.adapt.device import DeviceContext
from retailkit.adapt.network import Backbone, as_input
from retailkit.adapt.pretrained import create_model
from retailkit.predict.classifier import centre_view

_BACKBONE_PX, _CENTRE_CROP, _MIDDLE = 168, 0.9, 0.25


class BackboneEmbedder:
    """Gives two unit vectors for each image, side by side: one of the whole, and one of its middle."""

    def __init__(self, name: str) -> None:
        self.name, self._context = name, DeviceContext(None, "fastest", alone=True)
        self._backbone = Backbone(create_model(name, "pretrained", _BACKBONE_PX), _BACKBONE_PX).to(self._context.device)

    def __call__(self, images: Sequence[Pixels]) -> Pixels:
        views = torch.from_numpy(np.array([centre_view(image, _BACKBONE_PX, _CENTRE_CROP) for image in images]))
        model = self._backbone.model
        with torch.inference_mode(), self._context.autocast():
            found = model.forward_features(self._backbone.early(as_input(views, self._context.device)))
            whole = model.forward_head(found, pre_logits=True).float()
        patches = found[:, model.num_prefix_tokens :] if found.ndim == 3 else found.flatten(2).transpose(1, 2)
        along = torch.exp(-((torch.linspace(-0.5, 0.5, round(patches.shape[1] ** 0.5)) / _MIDDLE) ** 2))
        middle = torch.outer(along, along).flatten().to(patches.device) @ patches.float()
        return torch.cat([torch.nn.functional.normalize(part) for part in (whole, middle)], 1).cpu().numpy()
