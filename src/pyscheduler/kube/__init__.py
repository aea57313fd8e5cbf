"""Everything that talks to the API server."""

from pyscheduler.kube.auth.credentials import Credentials
from pyscheduler.kube.auth.kubeconfig import CredentialsError
from pyscheduler.kube.clock import SystemClock
from pyscheduler.kube.elector import Elector, LeaseOptions
from pyscheduler.kube.loop_thread import LoopThread
from pyscheduler.kube.transport.client import Client
from pyscheduler.kube.transport.extenders import HttpExtenders
from pyscheduler.kube.watch.informer import InformerOptions
from pyscheduler.kube.watch.informers import Informers
from pyscheduler.kube.writes.api import ClusterApi
from pyscheduler.kube.writes.reporter import ClusterReporter, ReporterOptions

__all__ = [
    "Client",
    "ClusterApi",
    "ClusterReporter",
    "Credentials",
    "CredentialsError",
    "Elector",
    "HttpExtenders",
    "InformerOptions",
    "Informers",
    "LeaseOptions",
    "LoopThread",
    "ReporterOptions",
    "SystemClock",
]
