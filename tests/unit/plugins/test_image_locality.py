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
