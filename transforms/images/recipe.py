"""A recipe is one value that stands for all that shapes an image's stored bytes, apart from its source file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transforms.images.options import RECORDED_IF_SET, PixelOptions


@dataclass(frozen=True)
class Recipe:
    """Stored pixels are reused, from a pack or from the last version, only under an equal recipe."""

    input: str | Sequence[str]
    image_feature: str | None
    pixels: PixelOptions
    annotated: bool = False  # each row needs its orientation, which older versions did not keep
    audited: bool = False  # each row needs a fingerprint and its scores

    def recorded(self) -> dict[str, Any]:
        """Returns the recipe as it stands among a manifest's options."""
        options = {"input": self.input, **self.pixels.recorded(), "image_feature": self.image_feature}
        options |= {"annotated": True} if self.annotated else {}
        options |= {"audit": True} if self.audited else {}
        return dict(json.loads(json.dumps(options)))

    def made(self, manifest_options: Mapping[str, Any]) -> bool:
        """Returns whether the dataset with these options was made by this recipe."""
        expected = dict.fromkeys(RECORDED_IF_SET) | self.recorded()
        return all(manifest_options.get(name) == value for name, value in expected.items())
