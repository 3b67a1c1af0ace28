"""Random changes to images on the 0 to 255 scale, as graph operations on whole batches."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from transforms.tfdata import annotations
from transforms.tfdata.annotations import Group
from transforms.tfdata.arguments import interval, is_number, require
from transforms.tfdata.seeds import seed_source

Range = float | tuple[float, float] | None
Step = Callable[..., tf.Tensor]
Augment = Step | Sequence[Step] | None


class Augmentation(ABC):
    """Takes an image or a batch, and gives float32 of the same shape. Each image gets its own draw."""

    moves_pixels = True

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self._next_seed = seed_source(type(self).__name__, seed)

    def __call__(self, images: Any, seed: Any = None) -> tf.Tensor:
        """With `seed`, a pair of integers, the result depends on the arguments alone."""
        images = tf.cast(images, tf.float32)
        shapes = "(height, width, channels) or (batch, height, width, channels)"
        require(images.shape.rank in (3, 4), "The shape of images", shapes, images.shape)
        seed = self._next_seed() if seed is None else tf.convert_to_tensor(seed)
        require(seed.shape == [2], "The seed of a call", "a pair of integers", seed)
        return self._apply(images, seed) if images.shape.rank == 4 else self._apply(images[None], seed)[0]

    @abstractmethod
    def _apply(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def _follow(self, group: Group, seed: tf.Tensor) -> Group:
        """Moves a group's boxes and masks as `_apply` moves its images under the same seed."""


class ColorJitter(Augmentation):
    """Mirrors half of the images, adds a brightness, scales contrast about each channel's mean, and clips to 0-255.

    A range is (low, high), a distance either side of no change, or None.
    """

    def __init__(
        self, flip: bool = True, brightness: Range = 63, contrast: Range = (0.2, 1.8), seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.flip = self.moves_pixels = flip
        self.brightness = interval("brightness", brightness)
        self.contrast = interval("contrast", contrast, centre=1)
        require(self.contrast[0] >= 0, "contrast", "a range of factors from 0 up", contrast)

    def _apply(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        mirror, brightness, contrast = (draw[:, None, None, None] for draw in self._draws(images, seed))
        if self.flip:
            images = tf.where(mirror, tf.reverse(images, [2]), images)
        if self.contrast != (1, 1):
            brightness += tf.reduce_mean(images, [1, 2], keepdims=True) * (1 - contrast)
            images *= contrast
        return tf.clip_by_value(images + brightness, 0, 255)

    def _follow(self, group: Group, seed: tf.Tensor) -> Group:
        return annotations.mirrored(group, self._draws(group["image"], seed)[0]) if self.flip else group

    def _draws(self, images: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
        """For each image: whether to mirror it, its brightness and its contrast."""
        coin, brightness, contrast = _draw(images, seed, (0, 1), self.brightness, self.contrast)
        return [coin < 0.5, brightness, contrast]


class RandomAffine(Augmentation):
    """Zooms, shears and rotates about the centre, then shifts, in one bilinear resampling.

    `rotation` (anticlockwise) and `shear` (the top leans right) are in degrees. `shift` (right and down, drawn apart)
    is a fraction of the side. A `zoom` above 1 enlarges. `fill` is the level of pixels from outside the image.
    A range is (low, high), a distance either side of no change, or None.
    """

    def __init__(
        self,
        rotation: Range = 30,
        shift: Range = 0.1,
        shear: Range = 30,
        zoom: Range = (0.6, 1.2),
        fill: float = 0,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.rotation = interval("rotation", rotation)
        self.shift = interval("shift", shift)
        self.shear = interval("shear", shear)
        self.zoom = interval("zoom", zoom, centre=1)
        self.fill = fill
        require(max(map(abs, self.shift)) <= 1, "shift", "a fraction of the side, at most 1", shift)
        require(max(map(abs, self.shear)) < 90, "shear", "under 90 degrees", shear)
        require(self.zoom[0] > 0, "zoom", "a range of factors above 0", zoom)
        require(is_number(fill), "fill", "a number", fill)

    def _apply(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return annotations.resample(images, self._sources(images, seed), "BILINEAR", self.fill)

    def _follow(self, group: Group, seed: tf.Tensor) -> Group:
        return annotations.relabelled(annotations.warped(group, self._sources(group["image"], seed)))

    def _sources(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """For each image, the matrix of the inverse: where each output pixel comes from."""
        rotation, right, down, shear, zoom = _draw(
            images, seed, self.rotation, self.shift, self.shift, self.shear, self.zoom
        )
        height, width = tf.unstack(tf.cast(tf.shape(images)[1:3], tf.float32))
        degree = math.pi / 180
        cos, sin, lean = tf.cos(rotation * degree) / zoom, tf.sin(rotation * degree) / zoom, tf.tan(shear * degree)

        xx, xy, yx, yy = cos + lean * sin, lean * cos - sin, sin, cos
        centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
        moved_x, moved_y = centre_x + right * width, centre_y + down * height
        x0, y0 = centre_x - xx * moved_x - xy * moved_y, centre_y - yx * moved_x - yy * moved_y
        return tf.reshape(tf.stack([xx, xy, x0, yx, yy, y0], axis=1), [-1, 2, 3])


@dataclass(frozen=True)
class KeepsLayout:
    """Marks a function of an image that leaves everything in its place, so that boxes and masks still fit.

    It may change colours, blur, or stretch the whole image to another size. It may not flip, crop, pad or turn.
    """

    function: Step

    def __post_init__(self) -> None:
        is_theirs = callable(self.function) and not isinstance(self.function, type | Augmentation | KeepsLayout)
        require(is_theirs, "The argument of KeepsLayout", "a function of your own", self.function)

    def __call__(self, *arguments: Any, **options: Any) -> tf.Tensor:
        return self.function(*arguments, **options)


def _draw(images: tf.Tensor, seed: tf.Tensor, *ranges: tuple[float, float]) -> list[tf.Tensor]:
    """For each range, a uniform value for each image."""
    units = tf.unstack(tf.random.stateless_uniform([len(ranges), tf.shape(images)[0]], seed), len(ranges))
    return [low + (high - low) * unit for (low, high), unit in zip(ranges, units, strict=True)]


def steps_of(augment: Any) -> list[Step]:
    steps = [] if augment is None else list(augment) if isinstance(augment, list | tuple) else [augment]
    for step in steps:
        require(callable(step), "augment", "a function of an image, or a list of them", step)
        require(not isinstance(step, type), "augment", "an instance, as in ColorJitter()", step)
    return steps


def takes_seed(step: Step) -> bool:
    """Whether `step` is stateless when given a seed. An optional `seed`, as in tf.image.random_*, is another kind."""
    if isinstance(step, Augmentation):
        return True
    seed = inspect.signature(step.function if isinstance(step, KeepsLayout) else step).parameters.get("seed")
    return seed is not None and seed.default is seed.empty


def is_followed(step: Step) -> bool:
    """Whether we know where `step` takes each pixel, so that boxes and masks can follow."""
    return isinstance(step, Augmentation | KeepsLayout)


def apply_to_group(step: Step, group: Group, seed: tf.Tensor) -> Group:
    """Augments a group's images, and moves whatever boxes and masks it has with them."""
    group = group | {"image": apply_step(step, group["image"], seed)}
    if not group.keys() & annotations.ANNOTATIONS:
        return group
    return step._follow(group, seed) if isinstance(step, Augmentation) else annotations.stretched(group)


def apply_step(step: Step, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Augments a batch. Other people's functions get one image at a time, since many draw once a call."""
    if isinstance(step, Augmentation):
        return step(images, seed)
    stateless = takes_seed(step)

    def one(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.cast(step(pair[0], seed=pair[1]) if stateless else step(pair[0]), tf.float32)

    seeds = tf.random.stateless_uniform([tf.shape(images)[0], 2], seed, maxval=tf.int64.max, dtype=tf.int64)
    return tf.map_fn(one, (images, seeds), fn_output_signature=tf.float32, parallel_iterations=1)
