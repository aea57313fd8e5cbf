import contextlib
import socket
import ssl

import pytest
import urllib3
from prometheus_client import CollectorRegistry, Counter
from structlog.testing import capture_logs

from pyscheduler.kube import Client, Credentials, LoopThread
from pyscheduler.server import PROBE_PATHS, AccessControl, Server, ServingError, ServingOptions
from pyscheduler.testing.certificates import write_loopback_certificate
from pyscheduler.testing.processes import free_port
from pyscheduler.testing.waiting import wait_for
from tests.live.kube.support import grant, new_account

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


class Endpoints:
    """A server on a thread of its own, as the scheduler runs it."""

    def __init__(self, cleanup):
        self.problems = {"live": None, "ready": None}
        self.port = free_port()
        self._cleanup = cleanup
        self._thread = LoopThread("server")
        cleanup.callback(self._thread.close)

    def reviews_by(self, kubeconfig):
        client = Client(Credentials(kubeconfig), CollectorRegistry())
        self._cleanup.callback(lambda: self._run(client.close()))
        return client.post_json

    def start(self, access=None, **options):
        async def pod(parameters):
            return dict(parameters) if parameters["name"] == "web" else None

        registry = CollectorRegistry()
        Counter("attempts", "Attempts.", registry=registry).inc()
        server = Server(
            ServingOptions(**{"port": self.port, "bind_address": "127.0.0.1", **options}),
            registry,
            access or AccessControl(),
            live=lambda: self.problems["live"],
            ready=lambda: self.problems["ready"],
        )
        server.add_json_route("/pods/{namespace}/{name}", pod)
        self._run(server.start())
        self._cleanup.callback(lambda: self._run(server.stop()))

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with urllib3.HTTPSConnectionPool("127.0.0.1", self.port, cert_reqs="NONE") as pool:
            return pool.urlopen("GET", path, headers=headers, retries=False)

    def certificate(self):
        return ssl.get_server_certificate(("127.0.0.1", self.port))

    def _run(self, coroutine):
        return self._thread.submit(coroutine).result(10)


@pytest.fixture
def endpoints():
    with contextlib.ExitStack() as cleanup:
        yield Endpoints(cleanup)


@pytest.fixture
def start_guarded(proxy, endpoints):
    post = endpoints.reviews_by(proxy.kubeconfig)
    return lambda **options: endpoints.start(AccessControl(post, post, **options))


def test_probes_are_open_and_say_what_is_wrong(endpoints):
    def statuses():
        return [endpoints.get(path).status for path in ("/healthz", "/livez", "/readyz")]

    endpoints.start()
    assert statuses() == [200, 200, 200]
    endpoints.problems["ready"] = "pods are not synced"
    assert statuses() == [200, 200, 500]
    assert endpoints.get("/readyz").data == b"pods are not synced"
    endpoints.problems = {"live": "the loop has died", "ready": None}
    assert statuses() == [500, 500, 500]


def test_without_reviews_all_else_is_refused(endpoints):
    endpoints.start()
    for path in ("/metrics", "/pods/default/web", "/unknown", "/healthzz"):
        assert endpoints.get(path, "any").status == 403


def test_always_allowed_paths_may_end_in_a_star(endpoints):
    endpoints.start(AccessControl(always_allow_paths=[*PROBE_PATHS, "pods/default/*"]))
    assert endpoints.get("/pods/default/web").json() == {"namespace": "default", "name": "web"}
    assert endpoints.get("/pods/default/gone").status == 404
    assert endpoints.get("/pods/other/web").status == 403


def test_metrics_need_a_token_that_may_get_them(cluster, endpoints, start_guarded):
    start_guarded(cache_seconds=0)
    token = new_account(cluster, "scraper")
    assert endpoints.get("/metrics").status == 403
    for bad_token in ("made-up", "caf\xe9"):
        assert endpoints.get("/metrics", bad_token).status == 401
    assert endpoints.get("/metrics", token).json()["message"] == (
        'forbidden: User "system:serviceaccount:default:scraper" cannot get path "/metrics"'
    )
    grant(cluster, "scraper", nonResourceURLs=["/metrics"], verbs=["get"])
    wait_for(lambda: b"attempts_total 1.0" in endpoints.get("/metrics", token).data)
    assert endpoints.get("/pods/default/web", token).status == 403


def test_reviews_are_cached_and_masters_need_no_authorization(
    cluster, proxy, endpoints, start_guarded
):
    start_guarded(cache_seconds=600)
    token = new_account(cluster, "nobody")
    for _ in range(3):
        assert endpoints.get("/metrics", cluster.token).status == 200
        assert endpoints.get("/metrics", token).status == 403
    assert len(proxy.seen("POST", "/tokenreviews$")) == 2
    assert len(proxy.seen("POST", "/subjectaccessreviews$")) == 1


def test_a_failed_review_lets_nobody_in_and_is_not_cached(cluster, proxy, endpoints, start_guarded):
    start_guarded()
    token = new_account(cluster, "nobody")
    proxy.on("POST", "/tokenreviews$").respond(503)
    proxy.on("POST", "/subjectaccessreviews$").disconnect()
    assert [endpoints.get("/metrics", token).status for _ in range(3)] == [401, 500, 403]


def test_a_rotated_certificate_is_served_and_a_broken_one_is_not(endpoints, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    write_loopback_certificate(certificate, key)
    first = certificate.read_text()
    endpoints.start(cert_file=certificate, key_file=key)

    def complained():
        assert endpoints.certificate() == first
        return logs

    with capture_logs() as logs:
        key.write_text("half written")
        wait_for(complained)
    write_loopback_certificate(certificate, key)
    wait_for(lambda: endpoints.certificate() == certificate.read_text())


def test_port_zero_serves_nothing(endpoints):
    with capture_logs() as logs:
        endpoints.start(port=0)
    assert not logs


def test_what_stops_it_from_starting_is_named(endpoints, tmp_path):
    (tmp_path / "junk").write_text("junk")
    for options, message in [
        ({"cert_file": tmp_path / "junk"}, "must be given together"),
        ({"cert_file": tmp_path / "junk", "key_file": tmp_path / "gone"}, "cannot read .*gone"),
        ({"cert_file": tmp_path / "junk", "key_file": tmp_path / "junk"}, "not a PEM certificate"),
    ]:
        with pytest.raises(ServingError, match=message):
            endpoints.start(**options)
    with (
        socket.create_server(("127.0.0.1", endpoints.port)),
        pytest.raises(ServingError, match=f":{endpoints.port}: Address already in use"),
    ):
        endpoints.start()
