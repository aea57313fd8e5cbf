import contextlib
import dataclasses

import pytest
from prometheus_client import CollectorRegistry
from structlog.testing import capture_logs

from pyscheduler.kube import Client, Credentials, InformerOptions, Informers
from pyscheduler.model import PODS
from tests.live.kube.support import Recorder, until

# No watch ends by itself during a test that counts them.
QUICK_RETRIES = InformerOptions(first_backoff=0.02, longest_backoff=0.2, watch_seconds=600)


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
async def cleanup(proxy):
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(proxy, cleanup):
    """Makes clients, by default the administrator's through the proxy."""

    def connect(kubeconfig=None, registry=None, **options):
        credentials = Credentials(kubeconfig or proxy.kubeconfig)
        client = Client(credentials, registry or CollectorRegistry(), **options)
        cleanup.push_async_callback(client.close)
        return client

    return connect


@pytest.fixture
def new_informers(connect, cleanup):
    def new_informers(client=None, **options):
        informers = Informers(client or connect(), dataclasses.replace(QUICK_RETRIES, **options))
        cleanup.push_async_callback(informers.close)
        return informers

    return new_informers


@pytest.fixture
def follow(proxy):
    """Subscribes a new recorder, and waits until it has synced and the watch is open."""

    async def follow(informers, resource=PODS):
        recorder = Recorder()
        informers.watch(resource, recorder)
        await until(lambda: recorder.syncs and proxy.open_watches(f"/{resource.plural}$"))
        return recorder

    return follow
