from pyscheduler.testing import make_node, make_pod


def test_pods_that_come_and_go_push_out_none_that_exists(start, monkeypatch):
    monkeypatch.setattr("pyscheduler.engine.state.history.MAX_PODS", 2)
    monkeypatch.setattr("pyscheduler.engine.state.history.MAX_DELETED", 2, raising=False)
    scheduler = start()
    scheduler.add(make_node("n"), make_pod("stays"))
    for name in "abc":
        scheduler.add(make_pod(name))
        scheduler.delete("Pod", name)
    record = scheduler._offline.scheduler.pod_record
    assert [name for name in ("stays", *"abc") if record("default", name)] == ["stays", "b", "c"]
