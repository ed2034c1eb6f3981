"""The shipped rules, as Prometheus itself evaluates them on live jobs."""

import yaml

from support.job import wait_until
from support.servers import CONFIG, get

EXPECTED = {
    ("TrainingStalled", "stalled", None),
    ("TrainingLost", "killed", None),
    ("TrainingInputBound", "input-bound", None),
    ("TrainingSlowRank", "slow-rank", "1"),
    ("TrainingMemoryNearLimit", "full", "0"),
    ("TrainingTelemetryDropped", "dropping", None),
}
RULES = yaml.safe_load((CONFIG / "alerts.yaml").read_text())["groups"][0]["rules"]


def alerts(stack, query):
    found = (each["metric"] for each in get(f"{stack.prometheus.url}/api/v1/query", query=query)["result"])
    # Other tests' jobs may have faults of their own.
    return {(a["alertname"], a["ml_run_id"], a.get("ml_rank")) for a in found if not a["ml_run_id"].startswith("test")}


def test_each_rule_fires_on_its_fault_alone_and_not_once_the_job_has_finished(stack, troubled_jobs):
    assert {rule["alert"] for rule in RULES if "alert" in rule} == {name for name, *_ in EXPECTED}
    wait_until(lambda: alerts(stack, 'ALERTS{alertstate="firing"}') >= EXPECTED, timeout=300)
    judged = 'count by (ml_rank) (rank:ml_own_work_seconds:mean10m{ml_run_id="healthy"})'
    wait_until(lambda: stack.prometheus.values(judged) == [1, 1])
    assert alerts(stack, "count_over_time(ALERTS[1h])") == EXPECTED
    for alert in get(f"{stack.prometheus.url}/api/v1/alerts")["alerts"]:
        assert alert["labels"]["ml_run_id"] in alert["annotations"]["summary"]

    job, started = troubled_jobs
    for run, ranks in started.items():
        for rank in ranks:
            job.finish(rank, warnings=run == "dropping")
    wait_until(lambda: alerts(stack, "ALERTS") == {("TrainingLost", "killed", None)})


def test_the_memory_rule_sees_the_host_too(stack):
    (rule,) = (rule["expr"] for rule in RULES if rule.get("alert") == "TrainingMemoryNearLimit")
    at_any_time = f"max_over_time(({rule.replace('> 0.95', '> 0')})[10m:5s])"
    found = get(f"{stack.prometheus.url}/api/v1/query", query=at_any_time)["result"]
    shares = [float(each["value"][1]) for each in found if each["metric"]["ml_device"] == "host"]
    assert 0 < min(shares) <= max(shares) < 1
