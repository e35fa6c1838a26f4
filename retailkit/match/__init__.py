"""Labels and boxes from catalogue photos, by local features and geometry. It needs no torch."""

from retailkit.match.image_matching import MatchedImage, MatchResult, match_images

__all__ = ["MatchResult", "MatchedImage", "match_images"]
