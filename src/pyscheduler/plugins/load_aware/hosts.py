"""A source knows a node by its name or by an address, often with an exporter's port."""

import ipaddress
import re
from contextlib import suppress

import msgspec

from pyscheduler.framework import Fields, Node

_WITH_PORT = re.compile(r"\[(.*)\](?::[0-9]+)?|([^:]*):[0-9]+")


class _Address(Fields):
    type: str = ""
    address: str = ""


class _Status(Fields):
    addresses: tuple[_Address, ...] = ()


class _Node(Fields):
    status: _Status


_decode_node = msgspec.json.Decoder(_Node).decode


def host_of(target: str) -> str:
    """One spelling for each host: `[FD00:0::1]:9100` is `fd00::1`."""
    if found := _WITH_PORT.fullmatch(target):
        target = found[1] or found[2] or ""
    if ":" in target:
        with suppress(ValueError):
            return str(ipaddress.IPv6Address(target))
    return target.lower().removesuffix(".")


def addresses_of(node: Node) -> list[str]:
    """With the internal IPs first, as an exporter listens on those."""
    try:
        stated = _decode_node(node.json).status.addresses
    except msgspec.ValidationError:  # only a node from a file can be so
        return []
    ordered = sorted(stated, key=lambda each: each.type != "InternalIP")
    return [host_of(each.address) for each in ordered if each.address]
