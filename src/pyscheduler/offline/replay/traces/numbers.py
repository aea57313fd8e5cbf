"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 and 1 234,5.

Here and in the other readers of cells, the text of a `ValueError` follows the quoted cell.
"""

import re
from collections.abc import Iterable

NUMBER = r"[.,]?[0-9](?:[0-9.,]|[\s'\u2019](?=[0-9]{3}))*+(?:[eE][+-]?[0-9]{1,3})?"
_NUMBERS = re.compile(NUMBER)
_SPACES = re.compile(r"[\s'\u2019]")
_PLAIN = re.compile(r"[0-9]+\.[0-9]+")
_ALIKE = str.maketrans("23456789", "1" * 8)
"""A long column has few shapes of number."""
_BY_MARK = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}_][0-9]{{2,3}})*[{other}_][0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Those that some number shows to be in use, as 0,5 and 1.234.567 do for the comma."""
    shapes = {cell.translate(_ALIKE) for cell in cells if "." in cell or "," in cell}
    readings = (_readings(each) for shape in shapes for each in _NUMBERS.findall(shape))
    return {mark for each in readings if len(each) == 1 for mark in each}


def plain_number(text: str, mark: str) -> str:
    """A match of `NUMBER` as Python writes it. `mark` is the decimal mark, if that is known."""
    if text.isdigit() or (mark == "." and _PLAIN.fullmatch(text)):
        return text
    readings = _readings(text)
    if not readings:
        raise ValueError("is not a number")
    if mark in readings:
        return readings[mark]
    first, *others = sorted(set(readings.values()), key=float)
    if others:
        raise ValueError(
            f"could be a fraction or thousands; write {others[0]} for thousands, or add a 0 at "
            "the end of the number for a fraction"
        )
    return first


def whole_number(text: str, mark: str, least: int, most: int) -> int:
    digits = text[1:] if text.startswith(("+", "-")) else text
    if _NUMBERS.fullmatch(digits):
        number = float(plain_number(digits, mark)) * (-1 if text.startswith("-") else 1)
        if least <= number <= most and number.is_integer():
            return int(number)
    raise ValueError(f"is not a whole number from {least:,} to {most:,}")


def _readings(text: str) -> dict[str, str]:
    """By the decimal mark with which it is a number."""
    text = _SPACES.sub("_", text)
    return {
        mark: text.replace("_", "").replace("," if mark == "." else ".", "").replace(",", ".")
        for mark, pattern in _BY_MARK.items()
        if pattern.fullmatch(text)
    }
