"""OWL-ViT or OWLv2 through transformers: a box for each patch of an image, and its score for each text."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2
from retailkit.torch_support import cpu_has_bfloat16

_FAMILIES = ("owlvit", "owlv2")


class OwlNetwork:
    """`name` is a model on the Hugging Face hub, or a folder. No code from either is run."""

    def __init__(self, name: str, texts: Sequence[str]) -> None:
        transformers.logging.set_verbosity_error()
        try:
            family = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
            if family not in _FAMILIES:
                raise FileError(name, f"is a {family} model; an open-vocabulary detector must be OWL-ViT or OWLv2")
            processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(name, trust_remote_code=False)
        except FileError:
            raise
        except Exception as error:  # the hub's, transformers' and safetensors' errors share no base class
            raise RetailkitError(
                f"the model {name} could not be loaded ({str(error).strip().splitlines()[0]}). On a machine with a "
                "network, run `hf download google/owlvit-base-patch32 --local-dir owlvit`, copy that folder here, "
                "and give it as the detector"
            ) from error
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model, self._pads, self._turn = model.to(self._device).eval(), family == "owlv2", threading.Lock()
        self._side_px = model.config.vision_config.image_size
        self._mean, self._std = np.array(processor.image_processor.image_mean), processor.image_processor.image_std
        both = getattr(model, family)
        tokens = processor.tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")
        with torch.no_grad():
            self._queries = both.text_projection(both.text_model(**tokens.to(self._device))[1])[None]
        # The heads stay in float32, since bfloat16 would round a box's edge by several pixels.
        self._type = torch.bfloat16 if self._device == "cuda" or cpu_has_bfloat16() else torch.float32
        for part in both.vision_model, model.layer_norm:
            part.to(self._type)

    def run(self, image: Pixels) -> tuple[Pixels, Pixels]:
        """Each patch's corners in the image's pixels, and its scores from 0 to 1."""
        height, width = image.shape[:2]
        if self._pads:  # OWLv2 was trained on padded squares, and OWL-ViT on squeezed ones
            side = max(width, height)
            image = cv2.copyMakeBorder(image, 0, side - height, 0, side - width, cv2.BORDER_CONSTANT, value=(128,) * 3)
        how = cv2.INTER_AREA if min(image.shape[:2]) > self._side_px else cv2.INTER_CUBIC
        values = (cv2.resize(image, (self._side_px,) * 2, interpolation=how) / 255 - self._mean) / self._std
        with self._turn, torch.inference_mode():
            grid = self._model.image_embedder(torch.tensor(values).to(self._device, self._type).permute(2, 0, 1)[None])
            patches = grid[0].float().flatten(1, 2)
            scores = self._model.class_predictor(patches, self._queries)[0][0].sigmoid().cpu().numpy()
            middles, sizes = np.hsplit(self._model.box_predictor(patches, grid[0])[0].cpu().numpy(), 2)
        corners = np.hstack([middles - sizes / 2, middles + sizes / 2]) * np.tile(image.shape[1::-1], 2)
        return corners.clip(0, (width, height) * 2), scores
