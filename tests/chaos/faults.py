"""The schedulers under test, and what is done to them."""

import contextlib
import signal
import time

from urllib3.exceptions import HTTPError

from tests.chaos import jobs
from tests.support.mounted_credentials import MountedCredentials
from tests.support.scheduler_process import SchedulerProcess

LEASE_SECONDS = 8
ELECTION = {"leaseDuration": f"{LEASE_SECONDS}s", "renewDeadline": "5s", "retryPeriod": "1s"}
NO_FLUSH = ("--pod-max-in-unschedulable-pods-duration", "1000h")


class Schedulers:
    """Two replicas that are replaced when they exit, as by a Deployment, and a single scheduler.

    The replicas also place the teams' gangs. The single one has no Lease to lose and is never
    killed, so a leak has the whole run to show in it.
    """

    def __init__(self, cluster, proxy):
        self._cluster = cluster
        self.credentials = MountedCredentials(cluster, proxy, cluster.directory)
        self.all = []
        self.single = self._start("single", self.credentials.exec_kubeconfig)
        self.replicas = []
        self.replace_exited()

    def replace_exited(self):
        self.replicas = [replica for replica in self.replicas if replica.running]
        while len(self.replicas) < 2:
            self.replicas.append(self._start("replicated", self.credentials.kubeconfig))

    def leader(self):
        for replica in self.replicas:
            with contextlib.suppress(HTTPError, OSError):
                if replica.metric("leader_election_master_status"):
                    return replica
        return None

    def _start(self, name, kubeconfig):
        profiles = jobs.profiles(name) if name == "replicated" else [{"schedulerName": name}]
        scheduler = SchedulerProcess(
            self._cluster,
            {"profiles": profiles, "leaderElection": ELECTION},
            args=NO_FLUSH,  # which would hide a lost wake-up
            kubeconfig=kubeconfig,
            leader_elect=name == "replicated",
            verbosity=2,
            ready=False,
        )
        self.all.append(scheduler)
        return scheduler


class Faults:
    """Each public method is one fault, and returns when it is over."""

    def __init__(self, cluster, proxy, schedulers):
        self._cluster = cluster
        self._proxy = proxy
        self._schedulers = schedulers

    def restart_apiserver(self):
        self._cluster.restart_apiserver()

    def restart_etcd(self):
        self._cluster.restart_etcd()

    def throttle(self):
        _for_a_while(self._proxy.on(times=None).respond(429, headers={"Retry-After": "1"}))

    def fail_requests(self):
        _for_a_while(self._proxy.on(times=None).respond(503))

    def refuse_bindings(self):
        _for_a_while(self._proxy.on("POST", "/binding$", times=None).respond(403))

    def delay_requests(self):
        _for_a_while(self._proxy.on(None, "/pods", times=None).delay(1.5))

    def delay_replies(self):
        rule = self._proxy.on(None, "/pods/", times=None).hold_reply()
        _for_a_while(rule)
        rule.release()

    def lose_replies(self):
        _for_a_while(self._proxy.on(None, "/pods/", times=None).drop_reply())

    def silence_connections(self):
        self._proxy.go_silent()

    def cut_lines(self):
        _for_a_while(self._proxy.cut_watches("/(pods|nodes)$", mid_line=True, keep_down=True))

    def expire_watches(self):
        self._proxy.expire_watches()

    def send_odd_object(self):
        pod = {"metadata": {"name": "odd", "uid": "odd"}, "spec": {"priority": "highest"}}
        self._proxy.inject("/pods$", {"type": "ADDED", "object": pod})

    def rotate_token(self):
        self._schedulers.credentials.rotate_token()

    def rotate_certificate(self):
        self._schedulers.credentials.rotate_certificate()

    def terminate_leader(self):
        self._signal_leader(signal.SIGTERM)

    def kill_leader(self):
        self._signal_leader(signal.SIGKILL)

    def freeze_leader(self):
        if leader := self._signal_leader(signal.SIGSTOP):
            time.sleep(LEASE_SECONDS + 2)
            leader.send_signal(signal.SIGCONT)

    def _signal_leader(self, number):
        deadline = time.monotonic() + 2 * LEASE_SECONDS
        while time.monotonic() < deadline:
            if leader := self._schedulers.leader():
                leader.send_signal(number)
                return leader
            time.sleep(0.5)
        return None


FAULTS = [name for name in vars(Faults) if not name.startswith("_")]


def _for_a_while(rule):
    time.sleep(3)
    rule.remove()
