"""Trains the network for one cluster and traffic, and reports on arrivals that it never met."""

import logging
import time
from statistics import fmean
from typing import Any, Self

from apportion.dag.arrivals import Traffic
from apportion.dag.cluster import Cluster
from apportion.dag.comparing import Jobs, compare, plan_episodes
from apportion.dag.comparison import Comparison
from apportion.dag.compiling import compile_side_by_side
from apportion.dag.hardware import ExecutorClass
from apportion.dag.lookup import load_policy
from apportion.dag.network.layout import without_unused
from apportion.dag.network.policy import LearnedPolicy, Scenario
from apportion.dag.objectives import Objective, cost_of, require_objective
from apportion.dag.policy import Policy
from apportion.dag.problem import DagProblem, recipe_defaults
from apportion.dag.simulator import simulate
from apportion.dag.tuned import tune
from apportion.errors import InputError
from apportion.files import PathLike
from apportion.kernels.compiler import Array
from apportion.learning.lifecycle import Run, RunConfig, Training, starting_policy
from apportion.learning.runs import Curve
from apportion.learning.settings import Recipe
from apportion.policies import TUNED
from apportion.schema import Schema
from apportion.workers import Workers, WorkersLike, workers_for

_LOG = logging.getLogger(__name__)
_COMPARISON_COST = 6  # an episode under the three policies compared, in episodes under a rule


class ClusterConfig(Schema):
    """With the workload, all that it takes to build the run's `Cluster` again."""

    executors: tuple[ExecutorClass, ...]
    hosts: int
    bandwidth_mb_s: float | None
    estimate_error: float
    unknown_durations: bool
    hide_locality: bool

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        fields = {name: getattr(cluster, name) for name in cls.model_fields}
        return cls.model_validate(fields | {"executors": cluster.classes})


class DagRunConfig(RunConfig):
    scenario: Scenario
    cluster: ClusterConfig

    def must_not_change(self) -> dict[str, Any]:
        scenario = self.scenario.model_dump(exclude={"workload", "mean_work_s"})
        return scenario | super().must_not_change()


def train(
    cluster: Cluster,
    arrivals: Jobs,
    *,
    out: PathLike,
    minutes: float | None = None,
    iterations: int | None = None,
    objective: Objective = "jct",
    recipe: Recipe | None = None,
    start_from: LearnedPolicy | PathLike | None = None,
    episodes: int | None = None,
    seed: int = 0,
    workers: WorkersLike = None,
    resume: bool = False,
    overwrite: bool = False,
    started: float | None = None,
) -> Training[LearnedPolicy, Comparison]:
    """Train in the folder `out`, for `minutes` in all (5) or for a number of `iterations`.

    Fixed arrivals are kept for the final comparison: training takes only their length and rate.
    `start_from` is a learned policy to fine-tune, in place of a warm start. `workers` is a number
    of cores, or the address of a Dask scheduler.
    `minutes` counts from the call, or from `started`, a `time.monotonic()`.
    """
    started = time.monotonic() if started is None else started
    traffic, final_runs, _ = plan_episodes(cluster, arrivals, episodes, seed, 3)
    require_objective(objective)
    recipe = Recipe.over(recipe_defaults(cluster, traffic, objective), recipe)
    start, recipe = starting_policy(start_from, LearnedPolicy, load_policy, recipe)
    if "dqn" in recipe.algorithm:
        raise InputError("dqn needs a fixed set of actions, which DAG scheduling does not have")
    teacher = None if recipe.warm_start in (TUNED, "none") else load_policy(recipe.warm_start)
    scenario = Scenario.of(cluster, traffic, objective)
    asked = {"recipe": recipe, "seed": seed, "minutes": minutes, "iterations": iterations}
    config = DagRunConfig.parse(
        asked | {"scenario": scenario, "cluster": ClusterConfig.of(cluster)}, ""
    )
    with workers_for(workers) as pool:
        pool.share(cluster)
        run = Run(out, config, cluster.workload, start, started, resume, overwrite)
        start = LearnedPolicy.load(run.folder.start) if run.folder.start.exists() else None
        compile_side_by_side(pool)
        curve = run.curve or _baseline(cluster, traffic, run, pool)
        tuned, began = load_policy(curve.baseline), time.monotonic()
        probe = simulate(cluster, traffic.sample(cluster, run.validation_seeds[0]), tuned)
        episode_s = time.monotonic() - began
        response_s = probe.mean_jct_s if objective == "slowdown" else curve.baseline_cost
        policy = run.train(
            DagProblem(cluster, traffic, teacher or tuned, response_s or 1.0, objective),
            curve,
            pool,
            policy_of=lambda weights, curve: _policy(weights, curve, cluster, scenario),
            start=start._weights if start else None,
            comparison_s=_COMPARISON_COST * episode_s * len(final_runs),
        )
        policies: dict[str, str | Policy] = {"fair": "fair", TUNED: tuned, "trained": policy}
        comparison = compare(
            cluster,
            arrivals,
            policies,
            objective=objective,
            episodes=episodes,
            seed=seed,
            workers=pool,
        )
    comparison.write_report(run.folder.report)
    return Training(policy, comparison)


def _policy(weights: Array, curve: Curve, cluster: Cluster, scenario: Scenario) -> LearnedPolicy:
    sees_hosts = cluster.hosts > 1 and not cluster.hide_locality
    weights = without_unused(weights, classes=len(cluster.classes) > 1, hosts=sees_hosts)
    return LearnedPolicy(weights, scenario, curve)


def _baseline(cluster: Cluster, traffic: Traffic, run: Run[DagRunConfig], pool: Workers) -> Curve:
    """Tune the rule, and measure it on the validation arrivals."""
    objective, seed = run.config.scenario.objective, run.config.seed
    _LOG.info("Tuning the baseline rule.")
    # With one worker the rules compile only now, which must not use up the search's time.
    simulate(cluster, Traffic(jobs=1, gap_s=0).sample(cluster, seed), load_policy("fair"))
    stop = run.tuning_deadline()
    rule = tune(cluster, traffic, objective=objective, seed=seed, workers=pool, deadline=stop)
    if time.monotonic() > stop:
        _LOG.warning("Time cut the search for tuned short; `compare --policy tuned` runs it whole.")
    costs = pool.map(
        lambda each: cost_of(
            simulate(cluster, traffic.sample(cluster, each), rule, seed=each), objective
        ),
        run.validation_seeds,
    )
    return Curve(baseline=str(rule), baseline_cost=fmean(costs))
