def test_each_scheduler_places_its_own_pods_and_no_others(sandbox):
    sandbox.pod("stray", schedulerName="nobody")
    schedulers = ["pyscheduler", "default-scheduler"]
    for name in schedulers:
        spec = sandbox.pod_spec(sandbox.share(6), schedulerName=name)
        sandbox.workload("Deployment", name, 3, spec)

    for name in schedulers:
        for pod in sandbox.running(name, 3):
            assert sandbox.reporters(pod, "Scheduled") == {name}
    stray = sandbox.get("Pod", "stray")
    assert "nodeName" not in stray["spec"]
    assert "conditions" not in stray["status"]


def test_the_default_profile_spreads_a_deployment(sandbox):
    replicas = 3 * len(sandbox.nodes)
    sandbox.workload("Deployment", "web", replicas, sandbox.pod_spec(sandbox.share(replicas)))

    assert set(sandbox.running("web", replicas).values()) == set(sandbox.nodes)


def test_the_binpack_profile_puts_a_deployment_on_one_node(sandbox):
    spec = sandbox.pod_spec(sandbox.share(4), schedulerName="pyscheduler-binpack")
    sandbox.workload("Deployment", "web", 4, spec)

    assert len(set(sandbox.running("web", 4).values())) == 1


def test_the_binpack_profile_keeps_to_a_pods_own_spread(sandbox):
    replicas = len(sandbox.nodes)
    spec = sandbox.pod_spec(
        sandbox.share(replicas),
        schedulerName="pyscheduler-binpack",
        topologySpreadConstraints=[sandbox.apart("web")],
    )
    sandbox.workload("Deployment", "web", replicas, spec)

    assert set(sandbox.running("web", replicas).values()) == set(sandbox.nodes)


def test_a_job_too_large_to_run_at_once_completes(sandbox):
    node = sandbox.nodes[0]
    spec = sandbox.pod_spec(
        sandbox.free[node] * 6 // 10,
        nodes=[node],
        restartPolicy="Never",
        container={"args": ["-v"]},  # prints its version and exits
    )
    sandbox.create(
        "Job", "batch", spec={"completions": 3, "parallelism": 3, "template": {"spec": spec}}
    )

    sandbox.wait(lambda: sandbox.get("Job", "batch")["status"].get("succeeded") == 3, "the Job")
    assert not sandbox.get("Job", "batch")["status"].get("failed")
