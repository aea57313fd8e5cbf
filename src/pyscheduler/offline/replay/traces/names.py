"""Checks the names that become labels and annotations of pods."""

from pyscheduler.model.selectors import is_qualified_name


def queue_name(text: str) -> str:
    if text and ("/" in text or not is_qualified_name(text)):
        raise ValueError(
            'is not a queue\'s name: up to 63 letters, digits, "-", "_" and ".", with a letter or '
            "a digit at each end"
        )
    return text


def in_own_case(key: str) -> str:
    """huawei.com/Ascend910 has its capital, but one in the domain shows that the case was lost."""
    return key.lower() if not is_qualified_name(key) and is_qualified_name(key.lower()) else key


def label_key(text: str) -> str:
    if text and not is_qualified_name(text):
        raise ValueError("is not the key of a node label, such as topology.kubernetes.io/zone")
    return text
