"""The helper processes of a local run."""

import os

from beam_jobs.runners import helpers
from transforms.core import progress
from transforms.core.context import RunContext


class CountsPickling:
    times = 0

    def __reduce__(self):
        self.times += 1
        return CountsPickling, ()


def report_process(item, shared):
    progress.report(progress.IMAGES, done=item)
    yield os.getpid()


def test_a_helper_shares_the_work_reports_progress_and_gets_the_plan_once():
    plan, done = CountsPickling(), []
    with RunContext(lambda unit, expected, more: done.append(more)) as run, helpers.started(1, run):
        processes = {pid for item in range(8) for pid in run.offload(report_process, item, plan)}
    assert len(processes) == 2
    assert sorted(done) == list(range(8))
    assert plan.times == 1
