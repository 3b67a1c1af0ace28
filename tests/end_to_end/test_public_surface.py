"""Programs that were written against the first release keep working. Names may be added here, and never removed."""

import importlib
import inspect

import apache_beam as beam
import pyarrow as pa
import pytest

from beam_jobs.build import BuildConfig, add_stages
from tests.support import manifest, shards, write_images
from transforms.assign_splits import AssignSplits
from transforms.check_dataset import CheckDataset
from transforms.count_classes import CountBinaryFrequencies
from transforms.find_duplicates import FindDuplicates
from transforms.list_images import ListImages
from transforms.open_output import OpenOutput
from transforms.pack_images import PackImages
from transforms.publish import Publish
from transforms.read_last_version import ReadLastVersion
from transforms.sources.detect import open_source
from transforms.write_shards import WriteShards

# Each name with its parameters in their order. A * stands before those that can only be given by name.
RELEASED = {
    "beam_jobs.build:build": "config beam_args",
    "beam_jobs.build:BuildConfig": (
        "* input output layout exclude labels path_column split_column group_column label_columns "
        "label_separator label_values image_feature classes size resize interpolation channels background "
        "encoding quality normalize stats_split shard_size splits split_map hide_labels duplicates seed "
        "max_rejected max_pixels overwrite versioned keep_versions max_shrink"
    ),
    "beam_jobs.build:BuildResult": "folder manifest changed",
    "beam_jobs.build:add_stages": "listed config source",
    "beam_jobs.count:count": "config beam_args",
    "beam_jobs.count:CountConfig": "* input output label_feature label_format classes",
    "transforms.sources.detect:open_source": "config",
    "transforms.list_images:ListImages": "source",
    "transforms.open_output:OpenOutput": "config source",
    "transforms.pack_images:PackImages": "source plan earlier",
    "transforms.find_duplicates:FindDuplicates": "plan earlier",
    "transforms.assign_splits:AssignSplits": "config plan",
    "transforms.check_dataset:CheckDataset": "plan",
    "transforms.write_shards:WriteShards": "plan outline",
    "transforms.publish:Publish": "outline",
    "transforms.encode_images:EncodeImages": "options",
    "transforms.encode_images:EncodedImage": "data height width channels",
    "transforms.images.options:PixelOptions": (
        "* size resize interpolation channels background encoding quality max_pixels"
    ),
    "transforms.count_classes:BinaryFrequencyFn.add_input": "self counts batch",
    "transforms.count_classes:ClassCounts.binary_frequencies": "self classes",
    "transforms.dataset:open_dataset": "path",
    "transforms.dataset:Example": "image label key",
    "transforms.dataset:Dataset.examples": "self split rank world_size",
    "transforms.dataset:Dataset.stats": "self split",
    "transforms.dataset:Dataset.binary_frequencies": "self split",
    "transforms.tfdata:load": "path split batch_size shuffle seed repeat drop_remainder normalize one_hot augment",
    "transforms.tfdata:ColorJitter": "flip brightness contrast seed",
    "transforms.tfdata:RandomAffine": "rotation shift shear zoom fill seed",
    "transforms.tfdata:merge": "datasets counts",
    "transforms.tfdata:mixup": "first second alpha dominant seed",
    "transforms.tfdata:sharpen": "probabilities exponent",
    "transforms.tfdata:guess_labels": "model images augment passes exponent from_logits",
}


def find(name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_takes_its_released_arguments(name):
    parameters = inspect.signature(find(name)).parameters
    positional, _, named = (part.split() for part in RELEASED[name].partition("*"))
    assert list(parameters)[: len(positional)] == positional
    assert not [each for each in positional if parameters[each].kind is inspect.Parameter.KEYWORD_ONLY]
    assert set(named) <= set(parameters)
    added = [parameters[each] for each in set(parameters) - {*positional, *named}]
    assert not [each for each in added if each.default is each.empty]


def test_the_errors_keep_their_family():
    base = find("transforms.errors:ImageShardsError")
    assert issubclass(find("transforms.errors:InputError"), base)
    assert issubclass(find("transforms.errors:JobError"), base)


def wire_as_first_released(listed, config, source):
    plan = listed | OpenOutput(config, source)
    earlier = plan | ReadLastVersion() if config.versioned else None
    images, rejected = listed | PackImages(source, plan, earlier)
    unique = images | FindDuplicates(plan, earlier)
    examples = unique | AssignSplits(config, plan)
    frequencies = examples | CountBinaryFrequencies()
    outline = (examples, frequencies, rejected, unique.findings) | CheckDataset(plan)
    written = examples | WriteShards(plan, outline)
    return (written, rejected, unique.dropped, unique.sets) | Publish(outline)


def test_stages_that_a_user_wired_still_build_versions(pets, out, tmp_path, command):
    options = {"size": 8, "versioned": True, "splits": "a=0.5,b=0.5"}
    for version in ("v0001", "v0002"):
        config = BuildConfig(input=pets, output=out, **options)
        source = open_source(config)
        with beam.Pipeline("FnApiRunner") as pipeline:
            wire_as_first_released(pipeline | ListImages(source), config, source)
        flags = [f"--{name}={value}" for name, value in options.items()]
        command("build", "--input", pets, "--output", tmp_path / "plain", *flags)
        assert shards(out / version) == shards(tmp_path / "plain" / version)
        assert manifest(out / version)["changes"] == manifest(tmp_path / "plain" / version)["changes"]
        command("verify", out)
        write_images(pets, {"dog": 5}, first=20)


@pytest.mark.parametrize("labels", [["cat", "dog"], [], ["cat", "cat"], [None]])
def test_a_step_that_gives_labels_which_cannot_be_stored_is_refused(pets, out, labels):
    def relabel(rows):
        changed = [row | {"labels": labels} if row["key"] == b"dog/0003.png" else row for row in rows.to_pylist()]
        return pa.Table.from_pylist(changed, rows.schema)

    config = BuildConfig(input=pets, output=out, size=8)
    source = open_source(config)
    with pytest.raises(Exception, match=r"labels of 'dog/0003\.png' cannot"), beam.Pipeline("FnApiRunner") as pipeline:
        add_stages(pipeline | ListImages(source) | beam.Map(relabel), config, source)
    assert not (out / "manifest.json").exists()
