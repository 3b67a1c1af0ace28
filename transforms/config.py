"""The options of a build. The command's flags and help are made from these fields."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from transforms import values
from transforms.errors import InputError
from transforms.images.options import ENCODINGS, INTERPOLATIONS, RESIZE_MODES, PixelOptions

NORMALIZE_MODES = ("none", "unit", "signed", "mean_range", "standard")
TABLE_OPTIONS = ("path_column", "split_column", "group_column", "label_columns", "label_separator", "label_values")
BILLING_HELP = "The Google Cloud project that pays for requests to requester-pays buckets."


def option(text: str, default: Any = None, **kind: Any) -> Any:
    """A field that is also a flag. `kind` may hold `choices`, `whole` (least, most), `path` or `repeat`."""
    return field(default=default, metadata={"help": text, **kind})


def settle_fields(config: Any) -> None:
    """Checks each field of a frozen dataclass of `option`s against its kind, and stores its plain value."""
    for spec in fields(config):
        value, kind = getattr(config, spec.name), spec.metadata
        if value is None:
            continue
        if spec.default is False:
            value = values.boolean(spec.name, value)
        elif "whole" in kind:
            value = values.whole_number(spec.name, value, *kind["whole"])
        elif "choices" in kind:
            chosen = [choice for choice in kind["choices"] if str(choice) == str(value)]
            if not chosen:
                listed = ", ".join(map(str, kind["choices"]))
                raise InputError(f"--{spec.name} must be one of {listed}, not {value!r}.")
            value = chosen[0]
        elif "path" in kind:
            value = _path(spec.name, value)
        elif "repeat" in kind:
            value = (value,) if isinstance(value, str) else tuple(map(str, value))
        object.__setattr__(config, spec.name, value)


def settle_billing(config: Any) -> None:
    """Has `billing_project` pay for the buckets that the options name, here and wherever they are unpickled."""
    if config.billing_project:
        from transforms.dataset.storage import bill

        object.__setattr__(config, "billing_project", str(config.billing_project))  # TOML gives a number as an int
        object.__setattr__(config, "_billing", bill(config.billing_project, vars(config).values()))


def _path(flag: str, value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not text or text.rstrip("/") == "gs:":
        raise InputError(f"--{flag} is empty. Give a local path or gs://BUCKET/PATH.")
    if text.startswith("gs://"):
        return text.rstrip("/")
    if "://" in text:
        raise InputError(f"--{flag} is {text!r}, but only local paths and gs:// are supported.")
    return text if text.startswith("tfds:") else os.path.abspath(os.path.expanduser(text))


Pairs = str | Mapping[str, object]
Names = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class BuildConfig:
    """A field takes what its flag takes. One left at None has the default that its help names."""

    input: str = option("A folder of images, local or gs://, or an array or TFRecord source.", MISSING, path=True)
    output: str = option("The folder to write the dataset into, local or gs://.", MISSING, path=True)
    layout: str = option(
        "How folders give labels: classes (class/**/image), splits (split/class/**/image), flat (unlabelled). "
        "Default: auto.",
        "auto",
        choices=("auto", "classes", "splits", "flat"),
    )
    exclude: Names = option("A glob over keys to leave out. Repeatable.", (), repeat=True)
    labels: str | None = option("A label table whose paths are relative to --input.", path=True)
    path_column: str | None = option("The table's column of image paths. Default: found by its name.")
    split_column: str | None = option("The table's column of split names. Default: found by its name.")
    group_column: str | None = option("Rows with one value in this column (a patient, a video) stay in one split.")
    label_columns: Names | None = option(
        "One column of class names, or several columns of flags (multi-label). "
        "For an array or TFRecord source, which label: coarse, fine, or the name of a feature or array."
    )
    label_separator: str | None = option("What divides several class names in one cell (multi-label).")
    label_values: str | None = option("What other flag cells mean, as in blank=0,-1=1.")
    image_feature: str | None = option("The TFRecord feature or .npz array of images. Default: found by its name.")
    classes: Names | None = option("A comma list or text file that fixes the class order. Default: found, sorted.")
    size: int | str | tuple[int, int] | None = option("N, WIDTHxHEIGHT or original. Default: 224; arrays: original.")
    resize: str | None = option("How an image is fitted to --size. Default: stretch.", choices=RESIZE_MODES)
    interpolation: str | None = option("The resizing filter. Default: bicubic.", choices=INTERPOLATIONS)
    channels: int | None = option("Colour or grey. Default: 3; arrays: their own.", choices=(3, 1))
    background: str = option("The colour under transparency and of padding. Default: white.", "white")
    encoding: str | None = option("How pixels are stored. Default: jpeg; arrays: png.", choices=ENCODINGS)
    quality: int | None = option("JPEG quality. Default: 95.", whole=(1, 100))
    normalize: str | None = option("The scaling of float32 pixels. Default: unit.", choices=NORMALIZE_MODES)
    stats_split: str | None = option("The split that gives --normalize its constants. Default: train, else the first.")
    shard_size: int = option("Examples in every shard of a split but its last. Default: 1024.", 1024, whole=(1,))
    splits: Pairs | None = option("NAME=SHARE,... A share is a fraction (0.8), a count (25/class) or rest.")
    split_map: Pairs | None = option("Renames or merges the source's splits, as in extra=train.")
    hide_labels: Names | None = option("Splits whose labels are written as -1.")
    duplicates: str = option("What to do with byte-identical images. Default: keep.", "keep", choices=("keep", "drop"))
    seed: int = option("Fixes order and splits. Default: 0.", 0, whole=(0,))
    max_rejected: int | str = option("A percentage or a count. Past it the job fails. Default: 5%.", "5%")
    max_pixels: int = option("Larger images are rejected undecoded. Default: 250000000.", 250_000_000, whole=(1,))
    overwrite: bool = option("Replace a finished dataset that differs. Not atomic; --versioned is.", False)
    versioned: bool = option("Write v0001/, v0002/... under --output, reusing the newest.", False)
    keep_versions: int | None = option("Delete all but the newest N versions. Default: keep all.", whole=(1,))
    max_shrink: int | str | None = option("The most that a version may lose of the last one. Default: 10%.")
    billing_project: str | None = option(BILLING_HELP)

    def __post_init__(self) -> None:
        settle_fields(self)
        settle_billing(self)
        _ = self.rejected_limit, self.shrink_limit, self.shares, self.renamed_splits, values.colour(self.background)
        if self.size is not None:
            values.size(self.size)
        if not self.labels:
            # Containers take --label_columns too, so it is refused only once the input is known.
            self.refuse([name for name in TABLE_OPTIONS if name != "label_columns"], "without --labels")
        elif self.layout != "auto":
            self.refuse(["layout"], "with --labels, which gives the labels and splits")
        if self.encoding != "float32":
            self.refuse(["normalize"], "without --encoding float32")
        if self.normalize not in ("mean_range", "standard"):
            self.refuse(["stats_split"], "without --normalize mean_range or standard")
        if self.versioned:
            self.refuse(["overwrite"], "with --versioned, which never replaces a version")
        else:
            self.refuse(["keep_versions", "max_shrink"], "without --versioned")
        if self.group_column and any(share.count for share in self.shares):
            raise InputError("A share of N/class cannot be exact with --group_column. Use fractions in --splits.")

    def refuse(self, names: Sequence[str], circumstance: str) -> None:
        """Fails if any of these options was given."""
        for spec in fields(self):
            if spec.name in names and getattr(self, spec.name) != spec.default:
                raise InputError(f"--{spec.name} cannot apply {circumstance}. Leave it out.")

    @property
    def shares(self) -> tuple[values.Share, ...]:
        return () if self.splits is None else values.shares(self.splits)

    @property
    def renamed_splits(self) -> dict[str, str]:
        return values.pairs("split_map", self.split_map or "")

    @property
    def hidden_splits(self) -> tuple[str, ...]:
        return values.names(self.hide_labels or "")

    @property
    def rejected_limit(self) -> values.Limit:
        return values.Limit.parse("max_rejected", self.max_rejected)

    @property
    def shrink_limit(self) -> values.Limit:
        return values.Limit.parse("max_shrink", "10%" if self.max_shrink is None else self.max_shrink)

    def pixel_options(self, defaults: PixelOptions) -> PixelOptions:
        """These options, with the source's defaults for those not given."""
        size = defaults.size if self.size is None else values.size(self.size)
        encoding = self.encoding or defaults.encoding
        if size is None:
            self.refuse(["resize", "interpolation"], "at --size original")
        if encoding != "jpeg":
            self.refuse(["quality"], f"to --encoding {encoding}")
        return PixelOptions(
            size=size,
            resize=self.resize or defaults.resize,
            interpolation=self.interpolation or defaults.interpolation,
            channels=self.channels or defaults.channels,
            background=values.colour(self.background),
            encoding=encoding,
            quality=self.quality or defaults.quality,
            max_pixels=self.max_pixels,
        )
