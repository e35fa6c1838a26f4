"""What an earlier pass over the same take, with the same settings, has saved."""

from retailkit.data.writer import DatasetWriter
from retailkit.imaging.images import can_be_decoded


class EarlierCrops:
    """These crops are never written again: they may have been reviewed or split, and the same footage need not give
    the same bytes. A recording, for one, is a lossy copy of what most cameras sent."""

    def __init__(
        self, writer: DatasetWriter, take: str, label: str | None, marks: dict[bool, str], recorded: bool
    ) -> None:
        """`marks` end the names of crops with these settings, by whether the cameras were live."""
        ends = tuple(f"{mark}.jpg" for mark in marks.values())
        listed = writer.samples(file for file in writer.files() if take in file and file.endswith(ends))
        samples = [sample for sample in listed if sample.take == take and sample.label == label]
        self.files = {sample.file for sample in samples if can_be_decoded(writer.root / sample.file)}
        self.lost = {sample.file for sample in samples} - self.files
        self._frames = {(sample.camera, sample.fields["frame"]) for sample in samples if recorded}
        self._last_frame: dict[str | None, int] = {}
        for sample in samples:
            if recorded and sample.file.endswith(f"{marks[False]}.jpg"):  # a pass over files leaves no frame out
                self._last_frame[sample.camera] = max(sample.fields["frame"], self._last_frame.get(sample.camera, 0))

    def has_frame(self, camera: str, frame: int) -> bool:
        """Whether a frame was dealt with, so that it gets no new crop."""
        return (camera, frame) in self._frames or frame < self._last_frame.get(camera, 0)
