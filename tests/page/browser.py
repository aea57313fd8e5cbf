"""A headless Chromium: the one that CHROMIUM names or that is on PATH, or else Debian's."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
PATIENCE = 120_000  # milliseconds, for a busy machine
# Without these Chromium calls its makers at every start.
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def find_chromium():
    if chosen := os.environ.get("CHROMIUM"):
        return chosen
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise RuntimeError(
            "Found no Chromium on PATH, and installing it needs root and apt-get. "
            "Install it, or set CHROMIUM to the path of Chromium or Chrome."
        )
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    install = ["apt-get", "install", "-qq", "--no-install-recommends", "chromium", "fonts-inter"]
    subprocess.run(install, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    return shutil.which("chromium")


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=QUIET) as browser,
    ):
        yield browser


def load(page, file):
    """Returns when the charts are drawn."""
    page.set_default_timeout(PATIENCE)
    page.goto(file.as_uri())
    page.wait_for_selector("body.drawn")
