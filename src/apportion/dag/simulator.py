"""Runs one episode under one policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from apportion.dag import engine
from apportion.dag.arrivals import Arrivals
from apportion.dag.board import members_of
from apportion.dag.cluster import Cluster
from apportion.dag.policy import Planner, Policy, Runner, is_compiled, planner_for
from apportion.dag.state import State, new_state
from apportion.dag.workload import MAX_TIME_S
from apportion.errors import PolicyError, require_between
from apportion.seeds import derive

if TYPE_CHECKING:
    import polars as pl

MAX_STAGES_IN_EPISODE = 20_000_000
MAX_TASKS_IN_EPISODE = 10**10
_SPANS_KEPT = 500_000

Floats = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Episode:
    """What happened to each job that arrived. The arrays are in order of arrival."""

    cluster: Cluster
    profile: npt.NDArray[np.int64]
    """Places in the workload's `profiles`."""
    arrival_s: Floats
    finish_s: Floats
    """NaN for a job that the time limit cut short."""
    busy_s: Floats
    """The executor time spent on the job's tasks."""
    transfer_s: Floats
    """The part of that spent fetching input from other hosts."""
    held_gb_s: Floats
    """The memory of the executors that ran its tasks, times their time. 0 where it has no size."""
    wasted_gb_s: Floats
    """The part of that which the tasks did not need."""
    end_s: float
    tasks: int
    """How many finished."""
    _spans: npt.NDArray[Any]
    _decisions: npt.NDArray[Any]

    @property
    def jct_s(self) -> Floats:
        """Job completion times. An unfinished job counts its time so far."""
        jct_s: Floats = np.fmin(self.finish_s, self.end_s) - self.arrival_s
        return jct_s

    @property
    def mean_jct_s(self) -> float:
        return float(self.jct_s.mean())

    @property
    def makespan_s(self) -> float:
        return self.end_s - float(self.arrival_s[0])

    @property
    def work_s(self) -> Floats:
        """Each job's size: its tasks times their mean recorded duration."""
        work_s: Floats = self.cluster._catalogue.profiles["work_s"][self.profile]
        return work_s

    @property
    def _timeline_end_s(self) -> float:
        return float(self._spans["end_s"][-1]) if len(self._spans) == _SPANS_KEPT else np.inf

    def jobs_present(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The times at which the number of jobs changes, and the number from each time on."""
        weights = np.ones(len(self.arrival_s)) if weights is None else weights
        times_s = np.concatenate([self.arrival_s, np.fmin(self.finish_s, self.end_s)])
        order = np.argsort(times_s, kind="stable")
        return times_s[order], np.concatenate([weights, -weights])[order].cumsum()

    def jobs(self) -> pl.DataFrame:
        """A row for each job."""
        import polars as pl

        names = pl.Series([profile.name for profile in self.cluster.workload.profiles])
        return pl.DataFrame(
            {
                "job": np.arange(len(self.profile)),
                "profile": names.gather(self.profile),
                "arrival_s": self.arrival_s,
                "finish_s": pl.Series(self.finish_s, nan_to_null=True),
                "jct_s": self.jct_s,
                "work_s": self.work_s,
                "busy_s": self.busy_s,
                "transfer_s": self.transfer_s,
                "wasted_gb_s": self.wasted_gb_s,
            }
        )

    def decisions(self) -> pl.DataFrame:
        """A row for each decision, in order. Empty unless the episode was run to keep them."""
        import polars as pl

        log, profiles = self._decisions, self.cluster._catalogue.profiles
        sizes = profiles["stages"][self.profile]
        job = np.searchsorted(sizes.cumsum(), log["stage"], side="right")
        index = log["stage"] - (sizes.cumsum() - sizes)[job]

        def listed(sets: npt.NDArray[np.int64]) -> pl.Series:
            distinct, place = np.unique(sets, return_inverse=True)
            members = map(members_of, distinct.tolist())
            texts = [None if each is None else " ".join(map(str, each)) for each in members]
            return pl.Series(texts, dtype=pl.String).gather(place)

        ids = [str(stage.id) for each in self.cluster.workload.profiles for stage in each.stages]
        return pl.DataFrame(
            {
                "time_s": log["time_s"],
                "plan": log["plan"],
                "job": job,
                "stage": pl.Series(ids).gather(profiles["first_stage"][self.profile[job]] + index),
                "limit": log["limit"],
                "classes": listed(log["classes"]),
                "hosts": listed(log["hosts"]),
                "reserve": log["reserve"],
            }
        )


def simulate(
    cluster: Cluster,
    arrivals: Arrivals,
    policy: Policy,
    *,
    seed: int = 0,
    until_s: float | None = None,
    keep_timeline: bool = False,
    keep_decisions: bool = False,
) -> Episode:
    """Run until every job has finished, or exactly to `until_s`. `seed` decides task durations."""
    told = cluster._as_told(seed)
    state = start_episode(
        told,
        arrivals,
        seed=seed,
        until_s=until_s,
        keep_timeline=keep_timeline,
        keep_decisions=keep_decisions,
    )
    if is_compiled(policy):
        runner = policy._runner(told, state.board)
    else:
        runner = runner_for(planner_for(policy, told, state.board))
    return finish_episode(cluster, state, runner, type(policy).__name__)


def start_episode(
    cluster: Cluster,
    arrivals: Arrivals,
    *,
    seed: int,
    until_s: float | None = None,
    keep_timeline: bool = False,
    keep_decisions: bool = False,
) -> State:
    profiles = np.array([cluster._profile_number(name) for name in arrivals.profiles])
    sizes = cluster._catalogue.profiles[profiles]
    most_stages = MAX_STAGES_IN_EPISODE // max(cluster.hosts // 4, 1)
    require_between("an episode's stages", int(sizes["stages"].sum()), 1, most_stages)
    require_between("an episode's tasks", int(sizes["tasks"].sum()), 1, MAX_TASKS_IN_EPISODE)
    if until_s is not None:
        require_between("the time limit", until_s, arrivals.times_s[0], MAX_TIME_S)
    return new_state(
        cluster._catalogue,
        cluster._recordings,
        np.abs(arrivals.times_s),  # The event tree cannot order -0.0.
        profiles,
        seed=derive(seed, "durations"),
        until_s=np.inf if until_s is None else until_s,
        spans=_SPANS_KEPT if keep_timeline else 0,
        log_decisions=keep_decisions,
    )


def finish_episode(cluster: Cluster, state: State, runner: Runner, policy_name: str) -> Episode:
    logs = []
    outcome = engine.LOG_IS_FULL
    while outcome == engine.LOG_IS_FULL:
        outcome = runner(state)
        logs.append(state.log[: state.clock["logged"][0]].copy())
        state.clock["logged"] = 0
    clock, status = state.clock[0], state.board.status[0]
    if outcome == engine.STALLED:
        raise PolicyError(
            f"policy {policy_name} stalled the cluster at {status['time_s']:g} s: nothing is "
            f"running or due to arrive, yet it schedules none of the {status['present']} jobs "
            "left. Give a runnable stage a limit of at least 1, on executors that it fits"
        )
    jobs = state.jobs[: clock["arrived"]]
    stages = state.board.stages[: clock["stages_used"]]
    tasks = cluster._catalogue.profiles["tasks"][jobs["profile"]].sum()
    finish_s = np.where(jobs["finish_s"] <= clock["until_s"], jobs["finish_s"], np.nan)
    is_cut_short = np.isnan(finish_s).any() or len(jobs) < len(state.jobs)
    return Episode(
        cluster=cluster,
        profile=jobs["profile"],
        arrival_s=jobs["arrival_s"],
        finish_s=finish_s,
        busy_s=jobs["busy_s"],
        transfer_s=jobs["transfer_s"],
        held_gb_s=jobs["held_gb_s"],
        wasted_gb_s=np.maximum(jobs["held_gb_s"] - jobs["needed_gb_s"], 0),
        end_s=float(clock["until_s"] if is_cut_short else finish_s.max()),
        tasks=int(tasks - stages["unlaunched"].sum() - stages["running"].sum()),
        _spans=state.spans[: clock["spans"]].copy(),
        _decisions=np.concatenate(logs),
    )


def runner_for(planner: Planner) -> Runner:
    """Runs an episode with a return to Python for each plan."""

    def run(state: State) -> int:
        outcome = engine.advance(state, engine.NO_NEW_PLAN)
        while outcome == engine.NEEDS_PLAN:
            outcome = engine.advance(state, planner(state.board, state.plan))
        return outcome

    return run
