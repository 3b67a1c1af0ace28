"""A finished stage holds no rows. That rests on how Beam calls a step, so a new release could undo it."""

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs.runners.local import LocalRunner
from transforms.wiring import GroupRows, each

ROWS = 1_000_000
held = []


def note_arrow_bytes(count):
    held.append((count, pa.total_allocated_bytes()))


def test_a_finished_stage_holds_no_table():
    def construct(pipeline):
        rows = pipeline | beam.Impulse() | beam.Map(lambda _: pa.table({"number": pa.repeat(1, ROWS)}))
        cells = (rows,) | GroupRows(lambda rows, cell: np.full(len(rows), cell), 0)
        counts = cells | each(lambda cell, at: len(cell[at]), 0)
        counts | beam.Reshuffle() | beam.Map(note_arrow_bytes)

    before = pa.total_allocated_bytes()
    LocalRunner([]).run(construct)
    count, after = held.pop()
    assert count == ROWS
    assert after - before < ROWS
