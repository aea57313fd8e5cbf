"""Sets the finalizers of an object that cannot be patched.

The API server applies a patch to the object as JSON, which respells any embedded document, such as
a claim's opaque config. It then refuses the patch if that field is immutable. Only protobuf carries
the document byte for byte, and this little of its format is all that is needed to get past it.
"""

from collections.abc import Iterable, Iterator

from pyscheduler.kube.transport.client import PROTOBUF, Client

_MAGIC = b"k8s\0"
# Field numbers: in the envelope, in any built-in object, and in its metadata.
_OBJECT, _METADATA, _RESOURCE_VERSION, _FINALIZERS = 2, 1, 6, 14
_VARINT, _BYTES = 0, 2


async def replace_finalizers(
    client: Client, path: str, resource_version: str, finalizers: Iterable[str]
) -> bytes:
    """Returns the object as JSON. `resource_version` is a precondition."""
    stored = await client.request("GET", path, content_type=PROTOBUF)
    envelope = stored.removeprefix(_MAGIC)
    whole = _get(envelope, _OBJECT)
    metadata = _set(_get(whole, _METADATA), _RESOURCE_VERSION, resource_version.encode())
    metadata = _set(metadata, _FINALIZERS, *map(str.encode, finalizers))
    body = _MAGIC + _set(envelope, _OBJECT, _set(whole, _METADATA, metadata))
    return await client.request("PUT", path, body, content_type=PROTOBUF)


def _get(message: bytes, number: int) -> bytes:
    return next((value for each, value, _ in _fields(message) if each == number), b"")


def _set(message: bytes, number: int, *values: bytes) -> bytes:
    kept = [encoded for each, _, encoded in _fields(message) if each != number]
    added = [_varint(number << 3 | _BYTES) + _varint(len(value)) + value for value in values]
    return b"".join(kept + added)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its value if that is bytes, and the whole of its encoding."""
    end = 0
    while end < len(message):
        start = end
        tag, end = _read_varint(message, end)
        if tag & 7 not in (_VARINT, _BYTES):
            raise ValueError("the API server's reply is not the protobuf that was asked for")
        size, value_start = _read_varint(message, end)
        end = value_start + (size if tag & 7 == _BYTES else 0)
        yield tag >> 3, message[value_start:end], message[start:end]


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = message[position], position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
