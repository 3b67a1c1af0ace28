"""Checking the options against a listing takes work in proportion to its size, or is refused."""

from collections import Counter

import pytest

from transforms.config.build import BuildConfig
from transforms.errors import InputError
from transforms.planning.listing import ListingSummary
from transforms.planning.spec import specify
from transforms.sources.folders import FolderSource


def spec_of(splits_found, inherited=(), **options):
    listing = ListingSummary(examples=Counter(splits_found), labels=Counter((name, "cat") for name in splits_found))
    config = BuildConfig(input="/in", output="/out", **options)
    return specify(listing, config, FolderSource(root="/in", output="/out"), inherited)


def test_inherited_classes_are_not_compared_with_each_other():
    comparisons = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    inherited = tuple(map(Name, range(500)))
    spec = spec_of(["train"], inherited, splits="train=0.5,val=0.5")
    assert len(comparisons) <= 5 * len(inherited)
    assert spec.classes == (*inherited, "cat")


def test_more_than_a_thousand_splits_are_refused_by_the_flag_alone():
    shares = {f"s{number}": "0.0005" for number in range(999)} | {"train": "rest"}
    assert len(spec_of(["train"], splits=shares).splits) == 1000
    with pytest.raises(InputError, match="1,001 splits, but the limit is 1,000"):
        BuildConfig(input="/in", output="/out", splits=shares | {"more": "0.1"})


def test_the_splits_of_the_source_count_towards_the_limit():
    found = ["train", *(f"s{number}" for number in range(999))]
    assert len(spec_of(found).splits) == 1000
    for more, options in (["extra"], {}), ([], {"splits": "train=0.5,val=0.5"}):
        with pytest.raises(InputError, match=r"1,001 splits .* the limit is 1,000"):
            spec_of(found + more, **options)
    assert len(spec_of([*found, "extra"], split_map="extra=train").splits) == 1000
