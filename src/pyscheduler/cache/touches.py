"""A short log of the rows whose pods have changed, for whoever keeps a result for each node."""

_MAX_LENGTH = 4096


class Touches:
    def __init__(self) -> None:
        self.position = 0
        """How many there have been."""
        self._rows: list[int] = []

    def add(self, row: int) -> None:
        if len(self._rows) >= _MAX_LENGTH:
            del self._rows[: _MAX_LENGTH // 2]
        self._rows.append(row)
        self.position += 1

    def since(self, position: int) -> set[int] | None:
        """None if the log no longer goes back that far."""
        start = len(self._rows) - (self.position - position)
        return set(self._rows[start:]) if start >= 0 else None
