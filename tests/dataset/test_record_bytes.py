"""The part of a record that is written by hand is what protobuf itself would write."""

import io

from transforms.core.features import Feature
from transforms.dataset import records


def test_a_record_is_protobufs_own_wherever_a_length_gains_a_byte():
    writer = records.ExampleWriter([Feature("label", "int64"), Feature("key", "string")], {})
    for length in {max(0, limit - short) for limit in (0, 1 << 7, 1 << 14, 1 << 21) for short in range(-1, 70)}:
        image = b"\xff" * length
        expected = records._OrderedExample()
        expected.features.feature.add(key="label").value.int64_list.value.append(-1)
        expected.features.feature.add(key="key").value.bytes_list.value.append(b"a.jpg")
        expected.features.feature.add(key="image").value.bytes_list.value.append(image)
        framed = b"".join(records.frame(writer.head([-1, b"a.jpg"], length), image))
        assert list(records.read_records(io.BytesIO(framed), "shard")) == [expected.SerializeToString()]
