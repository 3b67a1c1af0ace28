"""The options of the job that stores a model's features."""

from dataclasses import MISSING, dataclass

from transforms.config.build import NORMALIZE_MODES
from transforms.config.fields import BILLING_HELP, DATASET_HELP, apply_billing, option, parse_fields


@dataclass(frozen=True, kw_only=True)
class EmbedConfig:
    input: str = option(DATASET_HELP, MISSING, path=True)
    model: str = option("A Keras model, FILE.keras, local or gs://.", MISSING, path=True)
    output: str = option("The folder to write the features into, local or gs://.", MISSING, path=True)
    normalize: str | None = option(
        "The scaling of the model's input. Default: as stored.", choices=(*NORMALIZE_MODES, "per_image")
    )
    overwrite: bool = option("Replace finished features that differ.", False)
    billing_project: str | None = option(BILLING_HELP)

    def __post_init__(self) -> None:
        parse_fields(self)
        apply_billing(self)
