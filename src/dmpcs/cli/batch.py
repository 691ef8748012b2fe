"""Running a command over many files, continuing after failures."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from typer import Exit

from dmpcs.cli.console import describe_error, open_progress_bar, print_error, print_status
from dmpcs.errors import DmpcsError
from dmpcs.io.atomic_write import resolve_path


@dataclass(frozen=True)
class FileTask:
    """One input file and the path of its output."""

    source: Path
    output: Path

    def is_up_to_date(self) -> bool:
        """Return whether the output exists and is no older than the source."""
        if not self.output.is_file():
            return False
        if not self.source.exists():
            return True
        return self.output.stat().st_mtime_ns >= self.source.stat().st_mtime_ns


TaskProcessor = Callable[[Sequence[FileTask]], Iterable[FileTask]]
"""Processes a group of tasks, and yields each task once its output is written."""


def is_batch(sources: Sequence[Path]) -> bool:
    """Return whether `sources` is several paths or a directory."""
    return len(sources) > 1 or sources[0].is_dir()


def _validate_output_directory(directory: Path, option: str) -> None:
    if not directory.is_dir() and (os.path.lexists(directory) or directory.suffix[1:].isalpha()):
        raise DmpcsError(
            f"{option} is {directory}, expected a directory because there are several inputs"
        )


def plan_tasks(
    sources: Sequence[Path],
    find_inputs: Callable[[Path], list[Path]],
    output_directory: Path | None,
    suffix: str,
    option: str = "-o",
) -> list[FileTask]:
    """Return a task for each file of `sources`, expanding directories with `find_inputs`.

    An output is named with its input's stem and `suffix`. It goes beside the input, or into
    `output_directory` under the input's relative path. Errors name that directory `option`.
    """
    if output_directory:
        _validate_output_directory(output_directory, option)
    tasks: dict[Path, FileTask] = {}
    for source in sources:
        for path in find_inputs(source) if source.is_dir() else [source]:
            subdirectory = path.parent.relative_to(source) if source.is_dir() else Path()
            directory = output_directory / subdirectory if output_directory else path.parent
            output = directory / f"{path.stem}{suffix}"
            first_task = tasks.setdefault(resolve_path(output), FileTask(path, output))
            if resolve_path(first_task.source) != resolve_path(path):
                raise DmpcsError(
                    f"{first_task.source} and {path} would both be written to {output}"
                )
    for task in tasks.values():
        if task.source.exists() and resolve_path(task.source) in tasks:
            raise DmpcsError(
                f"{task.source} is an input, and is never overwritten: choose another {option}"
            )
    return sorted(tasks.values(), key=lambda task: task.source)


def _run_task_group(tasks: Sequence[FileTask], process_tasks: TaskProcessor) -> int:
    """Return the failure count. After a failure, the remaining tasks are retried one by one."""
    pending_tasks = list(tasks)
    try:
        for task in tasks:
            task.output.parent.mkdir(parents=True, exist_ok=True)
        for completed_task in process_tasks(tasks):
            pending_tasks.remove(completed_task)
    except Exception as error:  # Even a bug that one file triggers must not abort the others.
        message = describe_error(error) or f"unexpected {error!r}"
    else:
        return 0
    # Outside the handler, the traceback no longer keeps the failed group's tensors alive.
    if len(tasks) > 1:
        return sum(_run_task_group([task], process_tasks) for task in pending_tasks)
    source = str(tasks[0].source)
    print_error(
        f"error: {message}" if message.startswith(source) else f"error: {source}: {message}"
    )
    return 1


def _format_summary(counts: Counter[str], metrics: Sequence[Mapping[str, float]]) -> str:
    parts = [f"{counts[outcome]} {outcome}" for outcome in ("written", "skipped", "failed")]
    for template in metrics[0] if metrics else ():
        parts.append(template.format(sum(row[template] for row in metrics) / len(metrics)))
    return ", ".join(parts)


def run_tasks(
    tasks: Sequence[FileTask],
    process_tasks: TaskProcessor,
    is_done: Callable[[FileTask], bool],
    group_size: int = 1,
    metrics: Sequence[Mapping[str, float]] = (),
) -> None:
    """Process the `tasks` for which `is_done` is false, `group_size` at a time, and summarize.

    `process_tasks` may append a mapping from format string to value to `metrics` for each file;
    the summary shows the means. Exits with code 1 if any task failed.

    Under torchrun each rank processes a shard. torchrun kills all ranks when one exits with an
    error, so rank 0 waits for the others and then reports for all.
    """
    from dmpcs.runtime import distributed

    with distributed.open_process_group():
        local_tasks = distributed.shard_items(tasks)
        pending_tasks = [task for task in local_tasks if not is_done(task)]
        counts = Counter(written=len(pending_tasks), skipped=len(local_tasks) - len(pending_tasks))
        with open_progress_bar("Processing") as update_progress:
            for start in range(0, len(pending_tasks), group_size):
                update_progress(start, len(pending_tasks))
                group = pending_tasks[start : start + group_size]
                failure_count = _run_task_group(group, process_tasks)
                counts.update(written=-failure_count, failed=failure_count)
        rank_counts, rank_metrics = zip(*distributed.gather_objects((counts, metrics)), strict=True)
    if distributed.get_rank():
        return
    counts = sum(rank_counts, Counter())
    summary = _format_summary(counts, [row for rows in rank_metrics for row in rows])
    (print_error if counts["failed"] else print_status)(summary)
    if counts["failed"]:
        raise Exit(1)
