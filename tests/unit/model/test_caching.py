from pyscheduler.model.caching import brief_cache, empty_brief_caches


def test_a_cache_can_be_made_while_the_others_are_emptied():
    """As when a reload imports a plugin just then."""
    made = []

    class Result:
        def __del__(self):
            made.append(brief_cache(1)(str))

    cached = brief_cache(1)(Result)
    cached()
    empty_brief_caches()
    assert len(made) == 1
