"""Reads one application's log in a single pass, keeping a few numbers for each task."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from sys import intern
from typing import Any

import msgspec

from apportion.dag.readers.compression import DamagedError, open_stream
from apportion.dag.readers.findings import Findings
from apportion.dag.readers.spark import events
from apportion.dag.readers.spark.dependencies import Plan, flatten
from apportion.dag.recognition import operators_of, plan_digest
from apportion.errors import InputError

MAX_EVENT_BYTES = 128 * 2**20
_EVENT_NAME = re.compile(rb'"Event"\s*:\s*"([^"]{1,200})"')
_TASK_START = b'{"Event":"SparkListenerTaskStart"'


@dataclass(slots=True)
class LoggedStage:
    job: int | None = None
    """The first Spark job that listed it."""
    parents: tuple[int, ...] = ()
    rdds: int = 0
    """A hash of its RDDs' ids, which a skipped stage shares with the one that ran for it."""
    tasks: int = 0
    operators: str = ""
    submitted_ms: int | None = None
    is_complete: bool = False
    shuffled_bytes: int = 0
    fetch_wait_ms: int = 0
    accumulators: "array[int]" = field(default_factory=partial(array, "q"))
    successes: "array[int]" = field(default_factory=partial(array, "q"))
    """Four numbers for each: the stage's attempt, the task's index, its launch and its finish."""


@dataclass(slots=True)
class LoggedJob:
    properties: events.Properties
    call_site: str
    started_ms: int | None
    ended_ms: int | None = None
    succeeded: bool | None = None


@dataclass(slots=True)
class Execution:
    description: str
    digest: str
    started_ms: int
    plan_text: bytes
    plan: Plan | None = None
    end: events.SQLExecutionEnd | None = None


class Application:
    def __init__(self) -> None:
        self.stages: defaultdict[int, LoggedStage] = defaultdict(LoggedStage)
        self.jobs: dict[int, LoggedJob] = {}
        self.executions: dict[str, Execution] = {}
        self.slot_freed_ms = array("q")
        self.failed_attempts = 0
        self.has_ended = False
        self.peak_slots = 0
        self._cores: dict[str, int] = {}
        self._cores_per_task = 1

    def task_ended(self, event: events.TaskEnd) -> None:
        task = event.task_info
        self.slot_freed_ms.append(task.finish_time)
        if event.task_end_reason.reason == "Success" and task.finish_time >= task.launch_time:
            numbers = [event.stage_attempt_id, task.index, task.launch_time, task.finish_time]
            stage, metrics = self.stages[event.stage_id], event.task_metrics
            stage.successes.fromlist(numbers)
            if metrics and metrics.shuffle_write_metrics:
                stage.shuffled_bytes += metrics.shuffle_write_metrics.shuffle_bytes_written
            if metrics and metrics.shuffle_read_metrics:
                stage.fetch_wait_ms += metrics.shuffle_read_metrics.fetch_wait_time
        else:
            self.failed_attempts += 1

    def stage_completed(self, event: events.StageCompleted) -> None:
        info = event.stage_info
        stage = self._described(info)
        if stage.submitted_ms is None:
            # A later attempt counts only the tasks that it runs again.
            stage.tasks, stage.submitted_ms = info.tasks, info.submission_time
        stage.is_complete |= info.failure_reason is None
        stage.operators = intern(operators_of(map(_operation, info.rdd_info)))
        stage.accumulators.extend(each.id for each in info.accumulables)

    def job_started(self, event: events.JobStart) -> None:
        for info in event.stage_infos:
            self._described(info)
        for number in event.stage_ids:
            if self.stages[number].job is None:
                self.stages[number].job = event.job_id
        last = max(event.stage_infos, key=lambda info: info.stage_id, default=None)
        properties, call_site = (
            event.properties or events.Properties(),
            last.stage_name if last else "",
        )
        self.jobs[event.job_id] = LoggedJob(properties, call_site, event.submission_time)

    def job_ended(self, event: events.JobEnd) -> None:
        if job := self.jobs.get(event.job_id):
            job.ended_ms = event.completion_time
            job.succeeded = event.job_result.result == "JobSucceeded"

    def execution_started(self, event: events.SQLExecutionStart) -> None:
        digest, plan = plan_digest(event.physical_plan_description), bytes(event.spark_plan_info)
        execution = Execution(intern(event.description or ""), digest, event.time, plan)
        self.executions[str(event.execution_id)] = execution

    def plan_changed(self, event: events.SQLAdaptiveExecutionUpdate) -> None:
        if execution := self.executions.get(str(event.execution_id)):
            execution.plan_text = bytes(event.spark_plan_info)

    def execution_ended(self, event: events.SQLExecutionEnd) -> None:
        if execution := self.executions.get(str(event.execution_id)):
            # Without its plan, a query's edges are inferred from its timing alone.
            with suppress(msgspec.MsgspecError, RecursionError):
                execution.plan = flatten(_decoder(events.PlanNode).decode(execution.plan_text))
            execution.end, execution.plan_text = event, b""

    def executor_added(self, event: events.ExecutorAdded) -> None:
        self._cores[event.executor_id] = event.executor_info.total_cores // self._cores_per_task
        self.peak_slots = max(self.peak_slots, sum(self._cores.values()))
        self.slot_freed_ms.append(event.timestamp)

    def executor_removed(self, event: events.ExecutorRemoved) -> None:
        self._cores.pop(event.executor_id, None)

    def environment_set(self, event: events.EnvironmentUpdate) -> None:
        with suppress(ValueError):
            self._cores_per_task = max(int(str(event.spark_properties.get("spark.task.cpus"))), 1)

    def ended(self, _: events.ApplicationEnd) -> None:
        self.has_ended = True

    def _described(self, info: events.StageInfo) -> LoggedStage:
        stage = self.stages[info.stage_id]
        stage.parents = tuple(info.parent_ids)
        stage.rdds = hash(frozenset(rdd.rdd_id for rdd in info.rdd_info)) if info.rdd_info else 0
        return stage


_HANDLERS: dict[type, Callable[[Application, Any], None]] = {
    events.TaskEnd: Application.task_ended,
    events.StageCompleted: Application.stage_completed,
    events.JobStart: Application.job_started,
    events.JobEnd: Application.job_ended,
    events.SQLExecutionStart: Application.execution_started,
    events.SQLAdaptiveExecutionUpdate: Application.plan_changed,
    events.SQLExecutionEnd: Application.execution_ended,
    events.ExecutorAdded: Application.executor_added,
    events.ExecutorRemoved: Application.executor_removed,
    events.EnvironmentUpdate: Application.environment_set,
    events.ApplicationEnd: Application.ended,
}


def read_application(paths: list[Path], findings: Findings) -> Application:
    application = Application()
    for path in paths:
        if path.suffix == ".compact":
            findings.read_in_part(path, "it was compacted, which drops the jobs that had finished")
        try:
            damaged = _read_part(path, application)
        except DamagedError as error:
            findings.read_in_part(path, f"{error}; the jobs that ended before that are kept")
            break
        if damaged:
            more = f", as are {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
            findings.read_in_part(path, f"line {damaged[0]:,} is cut off or damaged{more}")
    return application


def _read_part(path: Path, application: Application) -> "array[int]":
    """Returns the numbers of the lines that could not be read."""
    readers: dict[bytes, tuple[Any, Any]] = {}
    for kind, handle in _HANDLERS.items():
        package = "org.apache.spark.sql.execution.ui." if kind.__name__.startswith("SQL") else ""
        readers[f"{package}SparkListener{kind.__name__}".encode()] = _decoder(kind).decode, handle
    damaged = array("q")
    with open_stream(path) as stream:
        if stream.peek(3).startswith(b"\xef\xbb\xbf"):
            stream.read(3)
        for number, line in enumerate(iter(partial(stream.readline, MAX_EVENT_BYTES), b""), 1):
            if len(line) == MAX_EVENT_BYTES:
                limit = f"the limit of {MAX_EVENT_BYTES >> 20} MB"
                raise InputError(f"{path}, line {number}: an event is longer than {limit}")
            # Nearly half of the lines, and the task's end repeats all that they say.
            if line.startswith(_TASK_START) and line.endswith(b"}\n"):
                continue
            name = _EVENT_NAME.search(line)
            if name and (reader := readers.get(name[1])):
                try:
                    event = reader[0](line)
                except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                    damaged.append(number)
                else:
                    reader[1](application, event)
            elif not line.isspace() and not (name and line[-4:].rstrip().endswith(b"}")):
                damaged.append(number)
    return damaged


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _operation(rdd: events.Rdd) -> str:
    return _scope_name(rdd.scope) if rdd.scope else ""


@lru_cache(1024)
def _scope_name(scope: str) -> str:
    try:
        return str(_decoder(events.Scope).decode(scope).name)
    except (msgspec.MsgspecError, RecursionError):
        return ""
