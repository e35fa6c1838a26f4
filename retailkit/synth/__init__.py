"""Rule-based synthesis: hands, motion blur, noise and padding over clean product photos."""

from retailkit.synth.bank import HandBank
from retailkit.synth.fit import FitResult, fit_recipe
from retailkit.synth.hand_import import HandImport, import_hands
from retailkit.synth.job import SynthResult, synthesise_dataset
from retailkit.synth.preview import preview
from retailkit.synth.recipe import Recipe, load_recipe
from retailkit.synth.replay import replay
from retailkit.synth.transform import Synthesiser, synthesise

__all__ = [
    "FitResult",
    "HandBank",
    "HandImport",
    "Recipe",
    "SynthResult",
    "Synthesiser",
    "fit_recipe",
    "import_hands",
    "load_recipe",
    "preview",
    "replay",
    "synthesise",
    "synthesise_dataset",
]
