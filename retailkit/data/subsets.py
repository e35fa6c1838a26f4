"""The names by which folders and lists are known as the training, validation or test subset."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

Subset = Literal["train", "val", "test"]

SUBSET_WORDS: dict[str, Subset] = {
    **dict.fromkeys(("train", "training", "retail71"), "train"),  # both halves of retail71/ are trained on
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAME = re.compile(rf"(?P<word>{'|'.join(SUBSET_WORDS)})\d*(?P<rest>[\W_].*)?")


@lru_cache(4096)
def subset_named(name: str, *, exactly: bool = False) -> Subset | None:
    """The subset that a name such as `valid` or `train2017` stands for. Unless `exactly`, so does `test_easy`."""
    match = _NAME.fullmatch(name.lower())
    if match is None or (exactly and match["rest"]):
        return None
    return SUBSET_WORDS[match["word"]]


def subsets_by_folder(files: Iterable[str], products: Collection[str]) -> dict[str, Subset]:
    """The subset of each file that lies in a folder named for one. The outermost such folder counts.

    `products` are the folder names that may be products. Beside other products, "Test strips" is one too.
    """
    named_products = set() if all(map(subset_named, products)) else set(products)
    subsets: dict[str, Subset] = {}
    for file in files:
        named = (subset_named(folder, exactly=folder in named_products) for folder in file.split("/")[:-1])
        subset = next(filter(None, named), None)
        if subset:
            subsets[file] = subset
    return subsets
