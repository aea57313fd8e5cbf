from tests.support.engine import start  # noqa: F401
