"""`python -m tests.page.picture FILE`: the top of the page of `replay --example`, as a PNG."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.page.browser import chromium, load

WIDTH, MARGIN, MOST_BYTES = 1240, 10, 150_000


def draw():
    command = [Path(sys.executable).with_name("pyscheduler"), "replay", "--example", "-o", "html"]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file = Path(folder) / "replay.html"
        file.write_bytes(subprocess.check_output(command))
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000})
        load(page, file)
        last = page.locator("#waits").bounding_box()
        height = last["y"] + last["height"] + MARGIN
        return page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


if __name__ == "__main__":
    picture = draw()
    if len(picture) > MOST_BYTES:
        sys.exit(f"The picture has {len(picture):,} bytes, and may have {MOST_BYTES:,}.")
    Path(sys.argv[1]).write_bytes(picture)
