"""The plan as a user sees it, before anything runs."""

from collections.abc import Sequence

import numpy as np
from rich.table import Table
from rich.text import Text

from gcdbench.backbones.weights import hub_file, needs_download
from gcdbench.data.splits import Split
from gcdbench.errors import listing
from gcdbench.provenance.released import harness_edits
from gcdbench.running.companies import Company
from gcdbench.running.estimate import expected_seconds
from gcdbench.running.job import Job
from gcdbench.running.memory import Budget, describe_room
from gcdbench.runtime.console import console, duration, notice, printable


def downloads(job: Job) -> list[str]:
    """What the job has still to download."""
    names = downloads(job.start) if job.start else []
    names += [f"{b.name} weights ({hub_file(b)[0]})" for b in job.backbones if needs_download(b)]
    if job.captions_per_image and (download := job.corpus.download):
        names.append(f"{job.corpus.name} captions (about {download.source.megabytes:,} MB)")
    return names


def print_plan(jobs: Sequence[Job], companies: Sequence[Company], budget: Budget | None) -> None:
    """`companies` hold the jobs that are still to do."""
    seconds = expected_seconds(companies)
    twinned = {job for company in companies if company.has_twin for job in company.jobs}
    for problem in dict.fromkeys(job.problem for job in jobs):
        split, compute = problem.split, problem.compute
        notice(
            f"{problem.dataset.name}, {split.protocol} protocol, {problem.preset.name} preset: "
            f"{len(split.labelled):,} labelled and {len(split.unlabelled):,} unlabelled images, "
            f"{split.num_known} of {len(split.class_names)} classes known",
            "bold",
        )
        if not problem.dataset.split_as:  # So that a user sees what was taken for their classes.
            names = problem.dataset.class_names
            notice(f"Classes: {', '.join(names[:5])}{', ...' * (len(names) > 5)}")
        if copies := _copies_across(split):
            notice(
                f"{copies:,} unlabelled images are copies of labelled ones, and score too easily."
            )
        table = Table("Run", "Backbone", "Training", "Expected", box=None, header_style="dim")
        for job in (job for job in jobs if job.problem is problem):
            backbone = f"{job.backbone.name} {job.resolution} px" if problem.has_images else "none"
            steps = " + ".join(f"{stage.steps:,}" for stage in job.lengths if stage.steps)
            training = f"{steps} steps{f', {job.bank} views' * bool(job.bank)}" if steps else "none"
            if job in twinned:
                training = "another run's"
            table.add_row(
                Text(printable(job.label)),
                Text(backbone),
                training,
                duration(seconds[job]) if job in seconds else "done",
            )
        console.print(table)
    if edited := sorted(harness_edits()):
        notice(f"These runs are named apart, as gcdbench itself is edited:{listing(edited)}")
    if needed := dict.fromkeys(name for job in seconds for name in downloads(job)):
        notice(f"To download: {', '.join(needed)}")
    if budget:
        for line in dict.fromkeys(
            filter(None, (describe_room(c.jobs, c.room, budget) for c in companies))
        ):
            notice(line)
    if seconds:
        notice(
            f"{len(seconds)} of {len(jobs)} runs to do: about {duration(sum(seconds.values()))} "
            f"on {compute.device} in {compute.precision}."
        )


def _copies_across(split: Split) -> int:
    keys = split.dataset.keys
    # NumPy 2.0's other kind overflows on 64-bit keys.
    return int(np.isin(keys[split.unlabelled], keys[split.labelled], kind="sort").sum())
