"""Sample array and TFRecord sources, written by other people's code where there is any.

Each `write_*` of a whole set returns {split: (images, class names)}, with images as (N, height, width, channels).
"""

import gzip
import io
import pickle
import struct
from typing import ClassVar

import numpy as np

from tests.support import put, saved, tensorflow

CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck".split()
FINE, COARSE = [f"fine_{99 - number}" for number in range(100)], [f"coarse_{19 - number}" for number in range(20)]


def pixels(count, shape=(6, 5, 3), seed=0):
    return np.random.default_rng([seed, count]).integers(0, 256, (count, *shape), np.uint8)


def idx_bytes(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_idx(folder, train=30, test=10, compress=False, mark="-"):
    written = {}
    for seed, (split, prefix, count) in enumerate([("train", "train", train), ("test", "t10k", test)]):
        images, ids = pixels(count, (7, 5, 1), seed), np.arange(count) % 10
        for name, array in [(f"images{mark}idx3", images[..., 0]), (f"labels{mark}idx1", ids)]:
            data = gzip.compress(idx_bytes(array)) if compress else idx_bytes(array)
            put(folder / f"{prefix}-{name}-ubyte{'.gz' * compress}", data)
        written[split] = images, list(map(str, ids))
    return written


class _Python2Pickler(pickle._Pickler):
    """Writes text and bytes alike as Python 2's `str`."""

    def save_str(self, value):
        data = value.encode() if isinstance(value, str) else value
        self.write((b"U" + bytes([len(data)]) if len(data) < 256 else b"T" + struct.pack("<i", len(data))) + data)

    dispatch: ClassVar = {**pickle._Pickler.dispatch, str: save_str, bytes: save_str}


def python2_pickle(value):
    out = io.BytesIO()
    _Python2Pickler(out, 2).dump(value)
    return out.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


def write_cifar(folder, classes=10, binary=False, count=10, coarse=False, dumps=python2_pickle):
    """`count` images in each file. `coarse` only chooses which labels are returned."""
    ten = classes == 10
    files = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"] if ten else ["train", "test"]
    names = {"": CIFAR_10} if ten else {"coarse_": COARSE, "fine_": FINE}
    wanted = "" if ten else "coarse_" if coarse else "fine_"
    written = {}
    for seed, name in enumerate(files):
        images = pixels(count, (32, 32, 3), seed)
        data = images.transpose(0, 3, 1, 2).reshape(count, -1)
        ids = {level: (np.arange(count) * 7 + seed) % len(listed) for level, listed in names.items()}
        if binary:
            put(folder / f"{name}.bin", np.column_stack([*ids.values(), data]).astype(np.uint8).tobytes())
        else:
            labels = {f"{level}labels": numbers.tolist() for level, numbers in ids.items()}
            put(folder / name, dumps({"batch_label": name, "data": data, **labels}))
        split = "test" if "test" in name else "train"
        before, labels = written.get(split, (images[:0], []))
        written[split] = np.concatenate([before, images]), labels + [names[wanted][number] for number in ids[wanted]]
    if binary:
        for level, listed in names.items():
            put(folder / ("batches.meta.txt" if ten else f"{level}label_names.txt"), "\n".join(listed) + "\n\n")
    else:
        meta = {f"{level}label_names": listed for level, listed in names.items()}
        put(folder / ("batches.meta" if ten else "meta"), dumps(meta))
    return written


def write_svhn(folder, counts=(("train", 20), ("test", 3), ("extra", 11)), compress=True, label_type=np.uint8):
    from scipy.io import savemat

    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for seed, (split, count) in enumerate(counts):
        images, digits = pixels(count, (32, 32, 3), seed), np.arange(count) % 10
        stored = {"X": images.transpose(1, 2, 3, 0), "y": np.where(digits, digits, 10).astype(label_type)[:, None]}
        savemat(folder / f"{split}_32x32.mat", {"note": "digits", **stored}, do_compression=compress)
        written[split] = images, list(map(str, digits))
    return written


def write_records(path, examples, compress=False):
    """Each example is {feature: a value or a list of them}. `compress` is a flag for gzip, or TensorFlow's option."""
    tf = tensorflow()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP" if compress is True else compress or "") as writer:
        for features in examples:
            example = tf.train.Example()
            for name, value in features.items():
                listed = value if isinstance(value, list) else [value]
                types = set(map(type, listed))
                kind = "bytes_list" if bytes in types else "float_list" if float in types else "int64_list"
                getattr(example.features.feature[name], kind).value.extend(listed)
            writer.write(example.SerializeToString())
    return path


def png(image):
    return saved(image[..., 0] if image.shape[2] == 1 else image)


def offline_tfds():
    """tensorflow_datasets, with its look-ups in Google's bucket and its community catalogue turned off."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


TINY = {
    split: (pixels(count, (6, 5, 1), count), [["zebra", "ant"][number % 2] for number in range(count)])
    for split, count in [("train", 6), ("holdout", 3)]
}


def register_tiny_tfds():
    """Makes `tfds:tiny_shapes` known in this process. It holds TINY. Call it once."""
    tfds = offline_tfds()

    class TinyShapes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.10.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(6, 5, 1)),
                "label": tfds.features.ClassLabel(names=["zebra", "ant", "unseen"]),
                "coarse_label": tfds.features.ClassLabel(names=["plant", "animal"]),
                "tags": tfds.features.Sequence(tfds.features.ClassLabel(names=["striped", "small", "alive"])),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in TINY}

        def _generate_examples(self, split):
            for number, (image, name) in enumerate(zip(*TINY[split], strict=True)):
                tags = ["striped", "alive"] if name == "zebra" else []
                yield number, {"image": image, "label": name, "coarse_label": "animal", "tags": tags}
