import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from builders import arrivals, cluster, random_workload, stage
from gymnasium.utils.env_checker import check_env

from apportion import dag


def make(**options):
    return gymnasium.make("apportion/Dag-v0", **options).unwrapped


def test_importing_the_package_is_enough_to_make_it():
    script = "import apportion, gymnasium; print(gymnasium.make('apportion/Dag-v0').spec.id)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "apportion/Dag-v0\n"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("view", ["graph", "padded"])
def test_gymnasiums_checker_passes_without_a_warning(view):
    environment = make(view=view)
    check_env(environment)
    assert environment.observation_space.contains(environment.reset(seed=1)[0])


@pytest.mark.kernels
@pytest.mark.parametrize("objective", ["jct", "makespan"])
@pytest.mark.parametrize("view", ["graph", "padded"])
def test_any_actions_finish_and_rewards_add_up_to_the_objective(view, objective):
    for seed in range(8):
        hosts = {"hosts": 2, "bandwidth_mb_s": 5} if seed % 3 == 0 else {}
        system = dag.Cluster(random_workload(seed), executors=5, **hosts)
        environment = make(
            cluster=system,
            arrivals=dag.Traffic(jobs=8, load=1),
            view=view,
            objective=objective,
            max_jobs=3,
        )
        environment.action_space.seed(seed)
        (seen, info), rewards = environment.reset(seed=seed), []
        while not info:
            assert environment.observation_space.contains(seen)
            seen, reward, _, _, info = environment.step(environment.action_space.sample())
            rewards.append(reward)
        assert environment.observation_space.contains(seen)
        assert max(rewards) <= 1e-9
        assert -sum(rewards) == pytest.approx(
            info["mean_jct_s" if objective == "jct" else "makespan_s"]
        )


@pytest.mark.kernels
def test_a_stages_chain_is_measured_against_the_longest_of_its_job():
    system = cluster({"a": [stage(9, 2000), stage(1, 1000), stage(3, 7000, 1)]}, 1)
    seen, _ = make(cluster=system, arrivals=arrivals((0, "a")), view="graph").reset()
    assert seen.nodes[:, 10] == pytest.approx(np.log2([2 / 8, 8 / 8, 7 / 8]), abs=0.01)


@pytest.mark.kernels
@pytest.mark.parametrize(("view", "second_first"), [("graph", (2, 0)), ("padded", 4)])
def test_an_action_puts_its_job_in_front(view, second_first):
    system = cluster({"long": [stage(1, 3000), stage(1, 1000, 0)], "short": [stage(1, 1000)]}, 1)
    environment = make(
        cluster=system, arrivals=arrivals((0, "long"), (0, "short")), view=view, max_jobs=3
    )
    seen, info = environment.reset()
    if view == "graph":
        assert seen.edge_links.tolist() == [[0, 1]]
        assert environment.action_masks().tolist() == [True, False, True, False, True]
    else:
        assert np.flatnonzero(environment.action_masks()).tolist() == list(range(8))
    assert [job.profile for job in environment.snapshot().jobs] == ["long", "short"]
    while not info:
        info = environment.step(second_first)[4]
    assert info["mean_jct_s"] == (5 + 1) / 2
