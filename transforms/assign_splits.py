"""The stage that gives every example its split. `splits/dealing.py` describes the method."""

import apache_beam as beam
import pyarrow as pa

from transforms.config.build import BuildConfig
from transforms.core import rows as rowlib
from transforms.find_duplicates import Unique
from transforms.planning.plan import Plan
from transforms.splits import dealing
from transforms.splits.duplicates import join_groups
from transforms.wiring import GroupRows, Stage, singleton, summed, unpacking


class AssignSplits(Stage):
    """Takes what `FindDuplicates` gives, and gives tables of `rows.PACKED` whose `split` is final."""

    def __init__(self, config: BuildConfig, plan: beam.PCollection) -> None:
        super().__init__()
        self._splitting, self._plan = config.splitting, plan

    def expand(self, unique: Unique) -> beam.PCollection:
        rows, plan = unique.images, singleton(self._plan)
        joined: object = {}
        if self._splitting.group_column:
            joined = singleton(
                self._plan
                | "JoinGroups" >> beam.Map(lambda _, links: join_groups(links), beam.pvalue.AsIter(unique.links))
            )
            rows = (rows,) | "ByGroup" >> GroupRows(_unit_cells, plan, joined) | beam.MapTuple(_checked)
        if not self._splitting.shares:
            return rows
        rows = rows | beam.Map(dealing.prepare, plan, joined)
        return rows | "MixedUnits" >> _Deal(self._plan, True) | "PlainUnits" >> _Deal(self._plan, False)


def _unit_cells(rows: pa.Table, plan: Plan, joined: dict[str, str]) -> object:
    return rowlib.hash_range(dealing.unit_ids(rows, joined), plan.cell_bits)


def _checked(rows: pa.Table) -> pa.Table:
    dealing.require_whole_groups(rows)
    return rows


class _Deal(Stage):
    def __init__(self, plan: beam.PCollection, mixed_round: bool) -> None:
        super().__init__()
        self._plan, self._mixed = plan, mixed_round

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        plan = singleton(self._plan)
        counts = summed(rows | "Count" >> beam.Map(dealing.PoolCounts.of, plan, self._mixed), dealing.PoolCounts)
        quotas = self._plan | "ShareOut" >> beam.Map(lambda plan, counts: dealing.share_out(counts, plan), counts)
        cells = (rows,) | GroupRows(lambda rows: rowlib.array(rows["cell"]))
        return cells | beam.Map(unpacking(dealing.deal), plan, singleton(quotas), self._mixed)
