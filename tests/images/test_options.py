"""`PixelOptions` takes what `BuildConfig` takes."""

import pytest

from transforms.config.build import BuildConfig
from transforms.errors import InputError
from transforms.images.options import PixelOptions


@pytest.mark.parametrize(
    ("name", "plain", "spellings"),
    [
        ("size", (64, 64), [64, "64", "64x64", [64, 64]]),
        ("size", (64, 48), ["64x48", (64, 48)]),
        ("size", None, ["original"]),
        ("background", (255, 255, 255), ["white", "#ffffff", "255,255,255", [255, 255, 255], None]),
        ("background", (0, 0, 128), ["navy"]),
        ("quality", 90, ["90"]),
        ("quality", 95, [None]),
        ("channels", 1, ["1"]),
        ("resize", "stretch", [None]),
        ("max_pixels", 1000, ["1_000"]),
    ],
)
def test_every_spelling_gives_the_same_options(name, plain, spellings):
    expected = PixelOptions(**{name: plain})
    assert getattr(expected, name) == plain
    for value in spellings:
        configured = BuildConfig(input="in", output="out", **{name: value}).pixel_options(PixelOptions())
        assert repr(PixelOptions(**{name: value})) == repr(configured) == repr(expected)


@pytest.mark.parametrize(
    "given",
    [
        {"size": 0},
        {"size": (8, 8, 3)},
        {"background": "sky"},
        {"quality": 101},
        {"channels": 2},
        {"resize": "squash"},
        {"interpolation": "cubic"},
        {"encoding": "gif"},
        {"max_pixels": "many"},
        {"resize": "shorter", "size": "8x6"},
    ],
)
def test_a_bad_value_gets_the_same_message(given):
    with pytest.raises(InputError, match=f"--{next(iter(given))} ") as direct:
        PixelOptions(**given)
    with pytest.raises(InputError) as configured:
        BuildConfig(input="in", output="out", **given).pixel_options(PixelOptions())
    assert str(direct.value) == str(configured.value)
