"""Columns and targets, from a table to TensorFlow's parser and into the next version."""

import numpy as np

from beam_jobs import cli
from beam_jobs.build import BuildConfig, build
from tests.support import lines, noise, put, records, saved, split_of


def test_cells_reach_the_records_and_a_changed_one_the_next_version(tmp_path):
    for at in range(20):
        put(tmp_path / f"in/images/{at}.png", saved(noise(at)))
    rows = [f"images/{at}.png,{at / 4},{'' if at == 3 else at},{at},00{at},r,h{at}\n" for at in range(20)]
    table = "path,angle,size,order,id,reason,hash\n" + "".join(rows)
    config = BuildConfig(
        input=tmp_path / "in",
        output=tmp_path / "out",
        labels=tmp_path / "t.csv",
        columns="size:float,order:int,id,reason,hash",
        target="angle",
        splits="train=0.75,val=0.25",
        size="8",
        versioned=True,
    )
    put(tmp_path / "t.csv", table)
    build(config)
    put(tmp_path / "t.csv", table.replace("png,0.25,", "png,99,").replace("h7", "new").replace("png,0.5,", "png,.50,"))
    second = build(config)
    first, folder = tmp_path / "out/v0001", tmp_path / "out/v0002"

    found = {record["key"][0].decode(): record for split in ("train", "val") for record in records(folder, split)}
    for at in range(20):
        record = found[f"images/{at}.png"]
        np.testing.assert_array_equal(record["size"], [np.nan if at == 3 else at])
        assert (record["target"], record["order"], record["label"]) == ([99 if at == 1 else at / 4], [at], [-1])
        assert record["id"] + record["reason"] + record["hash"] == [
            b"00%d" % at,
            b"r",
            b"new" if at == 7 else b"h%d" % at,
        ]
    assert sorted(record["order"][0] // 4 for record in records(first, "val")) == [0, 1, 2, 3, 4]
    assert split_of(folder) == split_of(first)
    changes = {line["key"]: line["change"] for line in lines(folder / "changes.jsonl")}
    assert changes == {"images/1.png": "relabelled", "images/7.png": "relabelled"}
    assert second.manifest["run"]["reused"] == 20
    assert cli.main(["verify", str(folder)]) == 0
