"""ArchieGertsman/spark-sched-sim, at commit 2ba8d80. Its job data comes from decima-sim."""

import sys
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from apportion import dag

SETTINGS = {
    "num_executors": 50,
    "job_arrival_cap": 200,
    "job_arrival_rate": 4e-5,
    "moving_delay": 2000.0,
    "warmup_delay": 1000.0,
    "data_sampler_cls": "TPCHDataSampler",
}
_NO_STAGE = -1


def start(
    checkout: Path, decima_sim: Path, arrivals: dag.Arrivals, seed: int, wrap=lambda env: env
):
    """Its unchanged environment, reset to our arrivals, and the first observation."""
    if str(checkout) not in sys.path:
        sys.path.append(str(checkout))
    from spark_sched_sim.spark_sched_sim import SparkSchedSimEnv

    # It downloads its data unless data/tpch is in the working folder.
    profiles = (decima_sim / "spark_env/tpch").resolve(strict=True)
    with TemporaryDirectory() as folder, chdir(folder):
        Path("data").mkdir()
        Path("data/tpch").symlink_to(profiles)
        environment = SparkSchedSimEnv(SETTINGS)
        sampler = environment.data_sampler
        sampler.job_sequence = lambda _: [
            _load_job(sampler, number, 1000 * time_s, arrivals.profiles[number])
            for number, time_s in enumerate(arrivals.times_s)
        ]
        environment = wrap(environment)
        return environment, environment.reset(seed=seed)[0]


def _load_job(sampler, number: int, time_ms: float, profile: str):
    _, size, query = profile.split("-")
    this_query = SimpleNamespace(integers=lambda _: int(query) - 1, choice=lambda _: size)
    with patch.object(sampler, "np_random", this_query):
        return time_ms, sampler._sample_job(number, time_ms)


def mean_jct_s(environment) -> float:
    return fmean(job.t_completed - job.t_arrival for job in environment.jobs.values()) / 1000


def steps_per_cpu_s(started) -> float:
    """Only the time in `step` counts. The agent is its own fair rule."""
    from schedulers.heuristics.round_robin import RoundRobinScheduler

    (environment, seen), agent = started, RoundRobinScheduler(SETTINGS["num_executors"])
    steps, spent_s, done = 0, 0.0, False
    while not done:
        action, _ = agent.schedule(seen)
        began = time.process_time()
        seen, _, done, _, _ = environment.step(action)
        steps, spent_s = steps + 1, spent_s + time.process_time() - began
    return steps / spent_s


def drive(environment, cluster: dag.Cluster, policy: dag.Policy) -> None:
    """Run the episode with one of our policies, through `Snapshot` and `decide` alone."""
    done = False
    while not done:
        snapshot = dag.Snapshot.of(cluster, environment.wall_time / 1000, _progress(environment))
        done = environment.step(_action(environment, snapshot, policy.decide(snapshot)))[2]


def _progress(environment):
    tracker = environment.exec_tracker
    for number in environment.active_job_ids:
        job = environment.jobs[number]
        running = [stage.num_executing_tasks for stage in job.stages]
        yield dag.JobProgress(
            id=number,
            profile=f"tpch-{job.query_size}-{job.query_num}",
            arrival_s=job.t_arrival / 1000,
            unlaunched=[stage.num_remaining_tasks for stage in job.stages],
            running=running,
            idle=len(job.local_executors) - sum(running),
            moving=sum(tracker.num_executors_moving_to_stage(s.pool_key) for s in job.stages),
        )


def _action(environment, snapshot: dag.Snapshot, plan) -> dict[str, int]:
    """It offers one group of executors at a time. They go to the first decision that wants any."""
    tracker = environment.exec_tracker
    offered = tracker.num_committable_execs()
    jobs = {job.id: job for job in snapshot.jobs}
    held = Counter({job.id: job.executors for job in snapshot.jobs})
    held[tracker.source_job_id()] -= offered
    for source, promises in tracker._commitments.items():
        for target, count in promises.items():
            held[source[0]] -= count
            held[target[0]] += count
    choices = {(s.job_id, s.id_): place for place, s in enumerate(environment.schedulable_stages)}
    for chosen, limit, *_ in plan:
        wanted = min(limit - held[chosen.job], offered)
        for stage in (chosen, *jobs[chosen.job].next_stages):
            if wanted > 0 and (stage.job, stage.index) in choices:
                return {"stage_idx": choices[stage.job, stage.index], "num_exec": wanted}
    return {"stage_idx": _NO_STAGE, "num_exec": offered}
