import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import container, scores

MIB = 2**20
IMAGES = {"big:latest": 1000 * MIB, "host:5000/huge:latest": 9000 * MIB, "tiny:1": 40 * MIB}


# Half of the nodes hold the images, so each counts for half of its size.
@pytest.mark.parametrize(
    ("image", "init_image", "score"),
    [
        ("big", None, 100 * (500 - 23) // (1000 - 23)),
        ("big:latest", "absent", 100 * (500 - 23) // (2000 - 23)),
        ("big", "tiny:1", 100 * (520 - 23) // (2000 - 23)),
        ("big:2", None, 0),
        ("tiny:1", None, 0),
        ("host:5000/huge", None, 100),
    ],
)
def test_scores(start, image, init_image, score):
    scheduler = start()
    init = [container("init", image=init_image)] if init_image else []
    scheduler.add(make_node("a", images=IMAGES), make_node("b"))
    scheduler.add(make_pod("p", image=image, initContainers=init))
    assert scores(scheduler, "ImageLocality") == {"a": score, "b": 0}


@pytest.mark.parametrize(
    ("version", "score"),
    [
        ("1.35", 0),
        ("1.36", 100 * (520 - 23) // (1000 - 23)),
        ("1.37", 100 * (520 - 23) // (3000 - 23)),
    ],
)
def test_image_volumes(start, version, score):
    scheduler = start(kubernetes_version=version)
    volumes = [{"name": name, "image": {"reference": name}} for name in ("big", "absent")]
    scheduler.add(make_node("a", images=IMAGES), make_node("b"))
    scheduler.add(make_pod("p", image="tiny:1", volumes=[*volumes, {"name": "e", "emptyDir": {}}]))
    assert scores(scheduler, "ImageLocality") == {"a": score, "b": 0}
