"""Groups an application's Spark jobs into runs: a SQL query, a job group, or one RDD job."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from apportion.dag.readers.findings import Findings
from apportion.dag.readers.spark.application import Application, Execution, LoggedJob, LoggedStage
from apportion.dag.readers.spark.dependencies import Evidence, find_parents
from apportion.dag.workload import MAX_STAGES_IN_PROFILE, Query

Task = tuple[int, int]
"""Its launch and its finish, in milliseconds."""
_finish_of = itemgetter(1)


class RunStage(NamedTuple):
    operators: str
    parents: list[int]
    shuffles: list[int]
    """The parents whose shuffle it reads."""
    shuffled_bytes: float
    transfer_ms: float
    delay_ms: int
    first_ms: list[int]
    """The tasks launched before any had finished."""
    rest_ms: list[int]

    @property
    def tasks(self) -> int:
        return len(self.first_ms) + len(self.rest_ms)


class Run(NamedTuple):
    query: Query
    started_ms: int
    ended_ms: int
    closing_ms: int
    parallelism: int
    """The most tasks that it ran at once."""
    stages: list[RunStage]
    """In order of submission."""


class _Group(NamedTuple):
    query: Query
    jobs: list[LoggedJob]
    executions: dict[str, Execution]
    stage_ids: list[int]


def runs_of(application: Application, findings: Findings, *, by_job_group: bool) -> Iterator[Run]:
    findings.count("Failed or killed task attempts, not counted", application.failed_attempts)
    freed_ms = sorted(application.slot_freed_ms)
    ran_for = {
        stage.rdds: number for number, stage in application.stages.items() if stage.successes
    }
    for group in _groups(application, findings, by_job_group):
        stages = {number: application.stages[number] for number in group.stage_ids}
        fault = _fault(group, application.has_ended)
        tasks = {} if fault else _kept_tasks(stages, findings)
        if fault:
            _leave_out(findings, fault, list(stages.values()), group.query.description)
        elif not tasks:
            findings.leave_out(
                "it ran no task", jobs=1, examples=[short_name(group.query.description)]
            )
        else:
            yield _run(group, application, tasks, ran_for, freed_ms)
        for stage in stages.values():
            del stage.successes[:]


def short_name(description: str) -> str:
    words = " ".join(description[:1000].split()) or "job"
    return words if len(words) <= 60 else words[:57] + "..."


def _groups(application: Application, findings: Findings, by_job_group: bool) -> list[_Group]:
    groups: dict[tuple[str, object], _Group] = {}
    group_of = {}
    for number, job in application.jobs.items():
        properties = job.properties
        root = properties.root_execution or properties.execution
        if by_job_group and properties.group:
            key: tuple[str, object] = "group", properties.group
            query = Query(description=properties.group)
        else:
            key = ("sql", root) if root else ("job", number)
            query = Query(description=properties.description or job.call_site)
            if execution := application.executions.get(root or ""):
                query = Query(description=execution.description, plan=execution.digest)
        group = group_of[number] = groups.setdefault(key, _Group(query, [], {}, []))
        group.jobs.append(job)
        for each in (root, properties.execution):
            if each in application.executions:
                group.executions[each] = application.executions[each]
    orphans = []
    for number, stage in application.stages.items():
        if stage.successes and stage.job is None:
            orphans.append(stage)
        elif stage.successes and stage.job is not None:
            group_of[stage.job].stage_ids.append(number)
    if orphans:
        _leave_out(findings, "the start of their job is not in the log", orphans)
    return list(groups.values())


def _fault(group: _Group, application_has_ended: bool) -> str | None:
    ends = [execution.end for execution in group.executions.values()]
    if len(group.stage_ids) > MAX_STAGES_IN_PROFILE:
        return f"it has more than the limit of {MAX_STAGES_IN_PROFILE:,} stages"
    # Adaptive execution may cancel jobs of a query that succeeds.
    if ends and all(end and end.error_message == "" for end in ends):
        return None
    if any(end and end.error_message for end in ends):
        return "it failed or was cancelled"
    if any(job.succeeded is False for job in group.jobs):
        return "it failed or was cancelled"
    if not (all(ends) or application_has_ended) or not all(job.succeeded for job in group.jobs):
        return "it had not finished where the log ends"
    return None


def _leave_out(
    findings: Findings, reason: str, stages: list[LoggedStage], job: str | None = None
) -> None:
    findings.leave_out(
        reason,
        jobs=int(job is not None),
        stages=sum(stage.is_complete for stage in stages),
        tasks=sum(len(stage.successes) // 4 for stage in stages),
        work_s=sum(sum(stage.successes[3::4]) - sum(stage.successes[2::4]) for stage in stages)
        / 1000,
        examples=[] if job is None else [short_name(job)],
    )


def _kept_tasks(stages: dict[int, LoggedStage], findings: Findings) -> dict[int, list[Task]]:
    """Each task's first success, in order of launch, for the stages that completed."""
    kept = {}
    for number, stage in stages.items():
        if not stage.is_complete:
            _leave_out(findings, "their stage was cancelled, or its end is not in the log", [stage])
            continue
        firsts: dict[tuple[int, int], Task] = {}
        repeats, numbers = [], iter(stage.successes)
        for attempt, index, launch_ms, finish_ms in zip(
            numbers, numbers, numbers, numbers, strict=True
        ):
            key = attempt, index if index >= 0 else -1 - len(firsts)
            if key in firsts or len(firsts) == stage.tasks > 0:
                repeats.append(finish_ms - launch_ms)
            else:
                firsts[key] = launch_ms, finish_ms
        if repeats:
            reason = "they repeat a task that had succeeded"
            findings.leave_out(reason, tasks=len(repeats), work_s=sum(repeats) / 1000)
        findings.count("Tasks whose end is missing from the log", max(stage.tasks - len(firsts), 0))
        kept[number] = sorted(firsts.values())
    return kept


def _run(
    group: _Group,
    application: Application,
    tasks: dict[int, list[Task]],
    ran_for: dict[int, int],
    freed_ms: Sequence[int],
) -> Run:
    logged = application.stages
    submitted_ms = {each: logged[each].submitted_ms or tasks[each][0][0] for each in tasks}
    places = {
        number: place
        for place, number in enumerate(sorted(tasks, key=lambda each: (submitted_ms[each], each)))
    }
    evidence = []
    for number in places:
        # A skipped stage stands for the earlier one that made the same RDDs.
        ran = (
            ran_for.get(logged[each].rdds) if each not in places and logged[each].rdds else each
            for each in logged[number].parents
        )
        shuffles = [places[each] for each in ran if each is not None and each in places]
        finished_ms = max(map(_finish_of, tasks[number]))
        evidence.append(
            Evidence(submitted_ms[number], finished_ms, shuffles, logged[number].accumulators)
        )
    executions = group.executions.values()
    parents = find_parents(evidence, [each.plan for each in executions if each.plan])
    starts_ms = [job.started_ms for job in group.jobs if job.started_ms]
    starts_ms += [each.started_ms for each in executions]
    started_ms = min([*starts_ms, evidence[0].submitted_ms])
    stages = []
    for number, own, stage in zip(places, parents, evidence, strict=True):
        could_start_ms = max((evidence[each].finished_ms for each in own), default=started_ms)
        ready_ms = _ready_ms(stage.submitted_ms, tasks[number][0][0], freed_ms)
        delay_ms = max(ready_ms - could_start_ms, 0)
        found, successes = logged[number], len(logged[number].successes) // 4
        shuffled_bytes = max(found.shuffled_bytes, 0) * len(tasks[number]) / successes
        transfer = stage.shuffles, shuffled_bytes, found.fetch_wait_ms / successes
        stages.append(RunStage(found.operators, own, *transfer, delay_ms, *_waves(tasks[number])))
    last_task_ms = max(each.finished_ms for each in evidence)
    ends_ms = [each.end.time for each in executions if each.end] + [
        job.ended_ms or 0 for job in group.jobs
    ]
    ended_ms = max(*ends_ms, last_task_ms)
    parallelism = _peak(chain.from_iterable(tasks.values()))
    parallelism = min(parallelism, application.peak_slots or parallelism)
    return Run(group.query, started_ms, ended_ms, ended_ms - last_task_ms, parallelism, stages)


def _ready_ms(submitted_ms: int, launched_ms: int, freed_ms: Sequence[int]) -> int:
    """The driver's work lasts until the first launch, unless that had to wait for a slot."""
    # A slot is reused a moment before its task's end is logged.
    waited = bisect_right(freed_ms, launched_ms + 2) > bisect_right(freed_ms, submitted_ms)
    return submitted_ms if waited else launched_ms


def _waves(tasks: list[Task]) -> tuple[list[int], list[int]]:
    """A slot's next task is launched a moment before the last one's end is logged."""
    launch_ms, finish_ms = min(tasks, key=_finish_of)
    nearly_done_ms = finish_ms - min((finish_ms - launch_ms) / 4, 20)
    first = bisect_right(tasks, nearly_done_ms, key=itemgetter(0))
    durations_ms = [finish - launch for launch, finish in tasks]
    return durations_ms[:first], durations_ms[first:]


def _peak(tasks: Iterator[Task]) -> int:
    """Counted at each task's middle, since tasks that follow each other seem to overlap."""
    launches, finishes = np.fromiter(chain.from_iterable(tasks), np.int64).reshape(-1, 2).T
    middles = (launches + finishes) / 2
    launched = np.sort(launches).searchsorted(middles, "right")
    return int((launched - np.sort(finishes).searchsorted(middles)).max())
