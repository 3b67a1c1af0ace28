"""The options of a count."""

from dataclasses import MISSING, dataclass

from transforms.config.fields import BILLING_HELP, Names, apply_billing, option, parse_fields


@dataclass(frozen=True, kw_only=True)
class CountConfig:
    input: str = option(
        "A glob of TFRecords, plain, gzip or zlib, local or gs://; or their folder.", MISSING, path=True
    )
    output: str = option("The folder for binary_freq.npy and stats.json.", MISSING, path=True)
    label_feature: str = option("The feature that holds the label. Default: label.", "label")
    label_format: str | None = option(
        "flags (a 0/1 for each class) or ids. Default: flags for several values, and an id for one.",
        choices=("flags", "ids"),
    )
    classes: Names | None = option("A comma list or text file of class names in id order, or their number.")
    billing_project: str | None = option(BILLING_HELP)

    def __post_init__(self) -> None:
        parse_fields(self)
        apply_billing(self)
