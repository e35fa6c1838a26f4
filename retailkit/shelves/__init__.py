"""Labels for whole frames of shelves and counters, from a catalogue alone."""

from retailkit.shelves.labelling import LabelResult, label_frames

__all__ = ["LabelResult", "label_frames"]
