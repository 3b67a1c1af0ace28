"""The options of an export."""

from dataclasses import MISSING, dataclass

from transforms.config.fields import BILLING_HELP, DATASET_HELP, apply_billing, option, parse_fields
from transforms.errors import InputError

FORMATS = ("tfrecord", "model_garden", "array_record", "webdataset", "parquet", "dali_index")


@dataclass(frozen=True, kw_only=True)
class ExportConfig:
    input: str = option(DATASET_HELP, MISSING, path=True)
    output: str = option("A new or empty folder, local or gs://, or one that an export wrote.", MISSING, path=True)
    format: str = option("What to write.", MISSING, choices=FORMATS)
    name: str | None = option(
        "For tfrecord, a template of file names with {split}, {shard}, {shards} and {examples}. "
        "Without {shard}, each split is one file."
    )
    overwrite: bool = option("Replace another export, finished or not.", False)
    billing_project: str | None = option(BILLING_HELP)

    def __post_init__(self) -> None:
        parse_fields(self)
        apply_billing(self)
        if self.name is not None and self.format != "tfrecord":
            raise InputError(f"--name cannot apply to --format {self.format}, whose names are fixed. Leave it out.")
