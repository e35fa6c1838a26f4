"""Finds a backbone's architecture and its first weights. Weights that cannot be downloaded are an error."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_state_dict, vision_transformer

from retailkit.errors import FileError, RetailkitError

_DINOV2 = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
_DINOV2_NAMES = (
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.cls_token", "cls_token"),
    (r"encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def architecture(backbone: str) -> str:
    """timm's name for a backbone."""
    name = _DINOV2.get(backbone, backbone.removeprefix("hf-hub:").removeprefix("timm/"))
    if os.path.isfile(backbone):
        raise FileError(backbone, "is a file; name its architecture as the backbone, and give the file as its weights")
    if not timm.is_model(name) or "/" in name or ":" in name:
        close = difflib.get_close_matches(name, timm.list_models(), 1)
        guess = f" (did you mean {close[0]}?)" if close else ""
        raise RetailkitError(f"{backbone!r} is not a timm model{guess}; timm.list_models() names them")
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise RetailkitError(f"timm has no weights called {backbone!r}; it has: {known}") from error
    return name


def patch_px(backbone: str) -> int:
    """The side of a ViT's patches; 1 for other networks."""
    found = re.search(r"patch(\d+)", architecture(backbone))
    return int(found[1]) if found else 1


def create_model(backbone: str, weights: str, size_px: int) -> Any:
    """A timm model with no classifier. `weights` is "pretrained", "random" or a file."""
    name = architecture(backbone)
    options = {"img_size": size_px} if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False) else {}
    try:
        model = timm.create_model(name, num_classes=0, **options)
    except (AssertionError, TypeError, ValueError, RuntimeError) as error:
        raise RetailkitError(f"{backbone} cannot be built for {size_px} px ({error}); change images.size_px") from error
    if weights == "random":
        return model
    if weights != "pretrained":
        return _fill(model, Path(weights), name)
    try:
        if backbone not in _DINOV2:
            return timm.create_model(name, pretrained=True, num_classes=0, **options)
        from huggingface_hub import hf_hub_download

        file = hf_hub_download(backbone, "model.safetensors")
    except Exception as error:  # the hub's client, its HTTP library and timm each raise their own
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise RetailkitError(
            f"the weights of {backbone} could not be downloaded ({cause}); "
            "give a file as `weights`, or another `backbone`"
        ) from error
    return _fill(model, Path(file), name)


def _fill(model: Any, file: Path, name: str) -> Any:
    tensors = _read_tensors(file)
    try:
        if "embeddings.cls_token" in tensors:
            tensors = _from_transformers(tensors)
        if isinstance(model, vision_transformer.VisionTransformer):  # fits the position embedding to the image size
            tensors = vision_transformer.checkpoint_filter_fn(tensors, model)
        missing, extra = model.load_state_dict(tensors, strict=False)
    except (RuntimeError, KeyError) as error:
        raise FileError(file, f"does not fit {name}: its tensors have other shapes; check the backbone") from error
    extra = [key for key in extra if not re.match(r"(fc|head|classifier|last_linear)|.*mask_token", key)]
    if missing or extra:
        cause = f"lacks {missing[0]}" if missing else f"also holds {extra[0]}"
        raise FileError(file, f"does not fit {name}: it {cause}; check the backbone")
    return model


def _read_tensors(file: Path) -> dict[str, torch.Tensor]:
    if not file.is_file():
        raise FileError(file, "no such file of weights; check the path")
    try:
        return load_state_dict(str(file), use_ema=False, weights_only=True)
    except Exception as error:  # unpickling raises many kinds
        cause = "is damaged, or holds more than tensors; give a .safetensors file or a state dict"
        raise FileError(file, cause) from error


def _from_transformers(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """DINOv2 as the transformers library stores it, under timm's names, with query, key and value joined."""
    renamed = {}
    for key, tensor in tensors.items():
        for old, new in _DINOV2_NAMES:
            key = re.sub(old, new, key)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed
