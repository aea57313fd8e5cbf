"""As few pods as will do, where only a trial can tell."""

from collections.abc import Awaitable, Callable, Sequence

from pyscheduler.framework import Pod


async def fewest(
    pods: Sequence[Pod], is_enough: Callable[[Sequence[Pod]], Awaitable[bool]]
) -> Sequence[Pod]:
    """Take them in that order until they are enough, and then spare the needless ones."""
    chosen = list(pods)
    if not (chosen and await is_enough(chosen)):
        return ()
    for count in range(1, len(chosen)):
        if await is_enough(chosen[:count]):
            del chosen[count:]
            break
    for pod in reversed(chosen[:-1]):
        if await is_enough(others := [each for each in chosen if each is not pod]):
            chosen = others
    return chosen
