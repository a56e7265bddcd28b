"""The workflow. Each `await` is a recorded step, so a restart goes on from the last one."""

import hashlib
from pathlib import Path

from wakeful import Context, Denied, StepFailed, workflow

from .grouping import group
from .history import Changes, find_repository, new_commits
from .publishing import publish


@workflow
async def release_notes(ctx: Context) -> str | None:
    repository = await ctx.call(find_repository)
    key = f"last-commit:{hashlib.sha256(repository.encode()).hexdigest()[:16]}"
    last = await ctx.memory.get(key)
    changes = await ctx.call(new_commits, repository, after=last.text if last else None)
    if changes is None:
        return None

    notes = await draft(ctx, Path(repository).name, changes)
    try:
        # The agent's policy parks the run here, until a person decides on this exact call.
        file = await ctx.call(publish, repository, changes.head, notes)
        outcome = f"Published the notes in {file}"
    except Denied as denial:
        if denial.code == "expired":
            return "Nobody answered, so the next run asks again."
        outcome = f"Left these commits out: {denial}"
    await ctx.memory.put(changes.head, key=key)
    return outcome


async def draft(ctx: Context, name: str, changes: Changes) -> str:
    try:
        body = await ctx.run("writer", "\n".join(changes.commits))
        remarks = ["Written by a model."]
    except StepFailed as failure:
        body = group(changes.commits)
        remarks = [f"Grouped by rule, not written by a model ({failure})."]
    if changes.count > len(changes.commits):
        remarks.append(f"These are the latest {len(changes.commits)} of {changes.count:,}.")
    if changes.rewritten:
        remarks.append("The history was rewritten, so some may be in earlier notes.")
    return f"## {name} at {changes.head[:7]}\n\n_{' '.join(remarks)}_\n\n{body.strip()}\n"
