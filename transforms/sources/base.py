"""What every source of images offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from transforms.images.options import PixelOptions
from transforms.storage import Billing


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """Small and picklable: it is made by the launcher and travels in the pipeline's graph."""

    root: str
    multi_label: bool = False
    classes: tuple[str, ...] = ()  # those known before listing, in their own order
    defaults: PixelOptions = field(default_factory=PixelOptions)
    billing: Billing | None = None

    @abstractmethod
    def read(self, rows: pa.Table) -> Iterator[bytes | np.ndarray]:
        """For each of these listed rows in turn, a file's bytes or (height, width, 1 or 3) uint8 pixels."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for --preview."""


@dataclass(frozen=True, kw_only=True)
class ContainerSource(Source):
    """Many images in each of a few files. They are read in ranges, in the order in which they lie."""

    @abstractmethod
    def parts(self) -> Iterator[Any]:
        """Picklable pieces of the listing, which can be listed in parallel."""

    @abstractmethod
    def list_part(self, part: Any) -> Iterator[pa.Table]:
        """Tables of `rows.LISTED`, each of neighbours in one file. Each table becomes one pack."""
