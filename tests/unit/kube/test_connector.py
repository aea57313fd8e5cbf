import asyncio

from pyscheduler.kube.connector import Connector


async def test_a_tls_read_that_ends_after_the_close_is_the_only_error_left_unlogged(caplog):
    async with Connector():
        for cause in ("unable to perform operation; the handler is closed", "something else"):
            asyncio.get_running_loop().call_exception_handler(
                {"message": "Fatal error on SSL protocol", "exception": RuntimeError(cause)}
            )
    assert [str(record.exc_info[1]) for record in caplog.records] == ["something else"]
