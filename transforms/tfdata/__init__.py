"""Reading a dataset with tf.data, and augmenting and mixing its images. Needs TensorFlow, but not Beam."""

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "transforms.tfdata needs TensorFlow. Install it with: pip install 'tensorflow>=2.20'. "
        "Or read with transforms.dataset.open_dataset, which needs only NumPy.",
        name="tensorflow",
    ) from None

from transforms.tfdata.augment import ColorJitter, KeepsLayout, RandomAffine
from transforms.tfdata.load import load
from transforms.tfdata.mix import guess_labels, merge, mixup, sharpen

__all__ = ["ColorJitter", "KeepsLayout", "RandomAffine", "guess_labels", "load", "merge", "mixup", "sharpen"]
