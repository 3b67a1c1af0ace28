"""Shards in a requester-pays bucket, read by our own client because TensorFlow's cannot be given a project."""

import os
from collections.abc import Iterator
from itertools import islice

import numpy as np
import tensorflow as tf

from transforms.dataset import records

_RECORDS_A_CALL = 32


def read_billed(path: tf.Tensor) -> tf.data.Dataset:
    """The records of one shard."""
    signature = tf.TensorSpec([None], tf.string)
    return tf.data.Dataset.from_generator(_groups, args=(path,), output_signature=signature).unbatch()


def _groups(path: bytes) -> Iterator[np.ndarray]:
    found = records.read_file(os.fsdecode(path))
    while group := list(islice(found, _RECORDS_A_CALL)):
        yield np.array(group, object)  # an array of strings would drop the zeros that end a record
