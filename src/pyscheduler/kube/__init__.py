"""Everything that talks to the API server."""

from pyscheduler.kube.api import ClusterApi
from pyscheduler.kube.client import Client
from pyscheduler.kube.clock import SystemClock
from pyscheduler.kube.credentials import Credentials
from pyscheduler.kube.elector import Elector, LeaseOptions
from pyscheduler.kube.extenders import HttpExtenders
from pyscheduler.kube.informer import InformerOptions
from pyscheduler.kube.informers import Informers
from pyscheduler.kube.kubeconfig import CredentialsError
from pyscheduler.kube.loop_thread import LoopThread
from pyscheduler.kube.reporter import ClusterReporter, ReporterOptions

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
