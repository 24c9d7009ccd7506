"""What the planner is told of speed and progress, and a backlog of jobs that cannot start."""

from autoscaler.model.settings import Settings
from autoscaler.simulation.compare import compare
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.simulation.trace import TraceJob
from autoscaler.sources.decode import collect
from tests.support.builders import node

SETTINGS = Settings(restart_cost=10, cooldown=60, checkpoint_interval=0)
LINEAR, PEAK = ((1, 1.0), (16, 16.0)), ((1, 1.0), (4, 4.0), (8, 2.0), (16, 1.0))


def job(name, work, curve, submit=0):
    return TraceJob(name, submit, work, 1, 1, 16, "1", "1Gi", 1, curve)


def results(trace, signals, gpus=16, policy="throughput"):
    cluster = collect([node("a", cpu="64", gpu=gpus)], SETTINGS)
    return compare(trace, cluster, SETTINGS, [policy], signals=signals).policies[policy].jobs


def sizes(trace, signals, **options):
    return [size for _, size in results(trace, signals, **options)[0].sizes]


def test_a_peak_is_known_beforehand_found_by_trying_or_never_seen():
    trace = [job("a", 20_000, PEAK)]
    assert sizes(trace, "declared") == [1, 4]
    assert sizes(trace, "none") == [1, 16]
    observed = sizes(trace, "observed")
    assert (observed[:3], observed[-1]) == ([1, 4, 8], 4)


def test_a_job_doubles_only_once_its_speed_has_settled_and_been_sampled():
    (result,) = results([job("a", 50_000, LINEAR)], "observed")
    assert [size for _, size in result.sizes] == [1, 4, 8, 16]
    assert result.sizes[2][0] > 10 + 180
    assert result.sizes[3][0] - result.sizes[2][0] > 10 + 180


def test_a_job_whose_head_start_passes_its_peak_comes_back_to_it():
    observed = sizes([TraceJob("a", 0, 15_000, 1, 1, 64, "1", "1Mi", 1, (*PEAK, (32, 0.5)))], "observed", gpus=40)
    assert (observed[:5], observed[-1]) == ([1, 16, 32, 8, 4], 4)


def test_observed_progress_lets_the_shorter_job_finish_sooner_and_is_the_same_in_each_run():
    trace = [job("long", 200_000, LINEAR), job("short", 40_000, LINEAR)]
    observed, declared = results(trace, "observed"), results(trace, "declared")
    assert observed[1].finish_s < 0.9 * declared[1].finish_s
    assert results(trace, "observed") == observed


def test_a_plan_is_shown_only_as_much_of_a_backlog_as_could_start(monkeypatch):
    shown, jobs = [], SimulatedCluster.jobs
    monkeypatch.setattr(SimulatedCluster, "jobs", lambda world: shown.append(len(found := jobs(world))) or found)
    done = results([job(f"j{i}", 1000, LINEAR, submit=i) for i in range(60)], "declared", gpus=4, policy="fair")
    starts = [result.start_s for result in done]
    assert (len(starts), starts) == (60, sorted(starts))
    assert max(shown) <= 4 + 8
