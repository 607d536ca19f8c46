import csv

import pytest
from builders import arrivals, cluster, stage, untrained_policy

from apportion import dag

STREAM = dag.Traffic(jobs=30, load=0.7)


def test_results_depend_on_the_seed_and_not_on_the_workers(synthetic):
    one, two, other = (
        dag.compare(
            synthetic, STREAM, ["random", untrained_policy()], seed=seed, workers=workers
        ).to_json()
        for seed, workers in ((1, 1), (1, 3), (2, 1))
    )
    assert one == two != other


def test_policies_meet_the_same_arrivals_and_draws(synthetic):
    result = dag.compare(synthetic, STREAM, {"one": "fair", "two": "fair"})
    assert result.verdict == ["one ties with the runner-up, two: mean JCT is the same."]


def test_figures_of_a_case_worked_on_paper():
    system = cluster({"long": [stage(12, 1000)], "short": [stage(4, 1000)]}, 4)
    result = dag.compare(system, arrivals((1, "long"), (1, "short")), ["fifo", "fair"], episodes=2)
    fifo, fair = result.to_json()["policies"]
    assert (fifo["mean_jct_s"], fair["mean_jct_s"], fair["makespan_s"]) == (3.5, 3, 4)
    assert (fair["tasks"], fair["utilisation"], fair["p95_jct_s"]) == (32, 1, 4)
    assert fifo["gain"] == pytest.approx(-1 / 6)


def test_replays_of_the_same_lists_do_not_shrink_the_interval():
    system = cluster({"a": [stage(1, 1000)], "b": [stage(1, 3000)]}, 1)
    lists = [arrivals((0, "a")), arrivals((0, "b"))]
    [outcome] = dag.compare(system, lists, ["fifo"], episodes=20).outcomes
    assert outcome.mean_jct_s == pytest.approx((2, 12.706), abs=1e-3)


def test_a_losing_policy_is_said_to_lose_and_to_be_far_from_its_training(synthetic):
    result = dag.compare(synthetic, STREAM, ["shortest-first", untrained_policy()], episodes=100)
    assert result.verdict[0].startswith("learned loses to the best rule compared, shortest-first")
    assert "with 1 executors and on batches" in result.warnings[-1]
    assert "add the policy tuned" in result.notes[-1]


@pytest.mark.parametrize(
    ("traffic", "overloaded"), [({"load": 0.5}, False), ({"load": 3}, True), ({"gap_s": 0}, False)]
)
def test_overload_is_reported(synthetic, traffic, overloaded):
    result = dag.compare(synthetic, dag.Traffic(jobs=200, **traffic), ["fair", "fifo"], episodes=3)
    assert any("more than the cluster can serve" in line for line in result.warnings) == overloaded


def test_each_episode_gets_its_own_copy_of_a_python_policy():
    class Once:
        used = False

        def decide(self, now):
            assert not self.used
            self.used = True
            return [dag.Decision(now.jobs[0].stages[0], 1)]

    result = dag.compare(cluster({"a": [stage(3, 1000)]}, 2), arrivals((0, "a")), [Once()])
    assert (result.outcomes[0].name, result.outcomes[0].mean_jct_s.mean) == ("Once", 3)


def test_tables_hold_each_job_and_decision_with_formulas_made_inert(tmp_path):
    system = cluster({"=1+1": [stage(1, 1000), stage(2, 1000, 0)]}, 2)
    policies = {"@rule": "shortest-first"}
    result = dag.compare(system, arrivals((5, "=1+1")), policies, episodes=2, keep_decisions=True)
    result.write_tables(tmp_path)
    jobs, decisions = (
        list(csv.reader((tmp_path / name).read_text().splitlines()))
        for name in ("jobs.csv", "decisions.csv")
    )
    assert jobs[1:] == [
        ["'@rule", episode, "0", "'=1+1", "5.0", "7.0", "2.0", "3.0", "3.0", "0.0", "0.0"]
        for episode in "01"
    ]
    assert decisions[0][:7] == ["policy", "episode", "time_s", "plan", "job", "stage", "limit"]
    assert [row[2:7] for row in decisions[1:4]] == [
        ["5.0", "0", "0", "0", "2"],
        ["5.0", "1", "0", "1", "2"],
        ["6.0", "2", "0", "1", "2"],
    ]
