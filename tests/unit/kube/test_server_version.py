import asyncio
import json

import pytest

from pyscheduler.kube.server_version import read_server_version


def read(reply):
    class Client:
        async def request(self, method, path):
            assert (method, path) == ("GET", "/version")
            return reply if isinstance(reply, bytes) else json.dumps(reply).encode()

    return asyncio.run(read_server_version(Client()))


@pytest.mark.parametrize(
    ("reply", "version"),
    [
        ({"major": "1", "minor": "36+", "gitVersion": "v1.36.2-eks-1"}, "1.36+"),
        ({"major": "1", "minor": "37", "emulationMajor": "1", "emulationMinor": "35"}, "1.35"),
        ({"major": "", "minor": "", "gitVersion": "v1.36.2+k3s1"}, "v1.36.2+k3s1"),
    ],
)
def test_what_a_server_behaves_as(reply, version):
    assert read(reply) == version


@pytest.mark.parametrize("reply", [{}, [], {"major": 1, "minor": 36}, b"<html>"])
def test_a_reply_with_no_version_is_refused(reply):
    with pytest.raises(ValueError, match=r"/version states no|Expected|malformed"):
        read(reply)
