"""The benchmark's large gangs, small and with work counted."""

import pytest

from bench.gangs import large
from bench.tenants.harness import Run, function_calls


@pytest.mark.parametrize("case", large.RATIOS, ids=lambda case: case.name)
def test_ratio_is_within_its_limit(case):
    assert case.measure(Run(0.1, function_calls)) <= case.limit


@pytest.mark.parametrize("case", large.SECONDS, ids=lambda case: case.name)
def test_work_grows_in_line_with_the_gang(case):
    small, twice = (case.measure(Run(scale, function_calls)) for scale in (0.05, 0.1))
    assert twice < 2.5 * small
