"""Rule-based synthesis: hands, motion blur, noise and padding over clean product photos."""

from retailkit.synth.cut_out_sheet import CutOutResult, preview_cut_outs
from retailkit.synth.dataset_synthesis import SynthResult, preview, synthesise_dataset
from retailkit.synth.fit import FitResult, fit_recipe
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.hand_import import HandImport, import_hands
from retailkit.synth.picture import Picture
from retailkit.synth.recipe import Recipe, load_recipe
from retailkit.synth.replay import replay
from retailkit.synth.steps import Step
from retailkit.synth.transform import Synthesiser, synthesise

__all__ = [
    "CutOutResult",
    "FitResult",
    "HandBank",
    "HandImport",
    "Picture",
    "Recipe",
    "Step",
    "SynthResult",
    "Synthesiser",
    "fit_recipe",
    "import_hands",
    "load_recipe",
    "preview",
    "preview_cut_outs",
    "replay",
    "synthesise",
    "synthesise_dataset",
]
