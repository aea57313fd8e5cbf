"""Groups the messages of pods that wait in one queue."""

from pyscheduler.plugins.fair_share.wording import place_in, place_words


def without_later_places(pending: dict[str, int]) -> dict[str, int]:
    """Pods whose messages differ only in their place are counted under that of the first."""
    alike: dict[str, list[tuple[int, str]]] = {}
    for message in pending:
        place, queue = place_in(message) or (0, "")
        rest = message.replace(place_words(place, queue), queue)
        alike.setdefault(rest, []).append((place, message))
    return {min(each)[1]: sum(pending[message] for _, message in each) for each in alike.values()}
