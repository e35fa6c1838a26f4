"""What a run was trained from, for `status` and `build`."""

from pathlib import Path
from typing import Any

from retailkit._core.provenance import Provenance
from retailkit.adapt.data.inputs import Inputs
from retailkit.adapt.data.levels import is_recipe_file, mix_names
from retailkit.adapt.methods import METHODS
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.project.inputs import LABELLED, dataset_input, file_input
from retailkit.project.runs import ADAPT, CATALOGUE, weights_file


def run_record(
    run: Path, arguments: dict[str, Any], recipe: TrainingRecipe, inputs: Inputs, matched: Path | None
) -> Provenance:
    """`arguments` are those of `train_classifier`, with paths as `Path`s and `source` as a list."""
    sources, target, earlier = arguments["source"], arguments["target"], arguments["start_from"]
    mix = [Path(name) if is_recipe_file(name) else name for name in mix_names(recipe.mix or "O")]
    named = recipe.network.weights
    weights = named if named in ("pretrained", "random") else Path(named)
    files = [arguments["recipe"], *mix, weights_file(earlier) if earlier else weights]
    files += sorted({file for item in inputs.source.items if item.synthesiser for file in item.synthesiser.code_files})
    # A `Dataset` may be any selection of a folder's images, which no later job can repeat.
    folders = [each for each in sources if isinstance(each, Path)]
    labelled = [
        *folders,
        *([matched] if matched else []),
        *([target] if METHODS[recipe.method].uses_target_labels else []),
    ]
    others = [target, *inputs.levels_read, arguments["hands"] if inputs.uses_hands else None]
    others.append(arguments["backgrounds"] if inputs.uses_backgrounds else None)
    read = [dataset_input(folder, LABELLED, run) for folder in labelled]
    read += [dataset_input(folder, ["images"], run) for folder in others if folder and folder not in labelled]
    read += [file_input(file) for file in files if isinstance(file, Path)]
    if len(folders) < len(sources):
        return ADAPT.record(run, None, further=read)
    arguments = arguments | {"source": folders, "mix": mix}
    arguments["settings"] = {**arguments["settings"], "network.weights": weights}
    unused = [] if inputs.uses_hands else ["hands"]
    return (CATALOGUE if recipe.match else ADAPT).record(run, arguments, unused=unused, further=read)
