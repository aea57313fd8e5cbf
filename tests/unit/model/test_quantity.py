import pytest

from pyscheduler.model.quantity import MAX_AMOUNT, nano_units, scheduling_amount


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "500m", 500),
        ("cpu", "1.5", 1500),
        ("cpu", ".1", 100),
        ("cpu", 0.1, 100),
        ("cpu", "+2.", 2000),
        ("cpu", "1n", 1),
        ("cpu", "1001u", 2),
        ("cpu", "1e-3", 1),
        ("memory", 0, 0),
        ("memory", "1k", 1000),
        ("memory", "1Ki", 1024),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1500m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "1E", MAX_AMOUNT),
        ("memory", "1e999999999", MAX_AMOUNT),
        ("memory", "1e-999999999", 1),
    ],
)
def test_amounts_are_exact_and_round_up(resource, quantity, amount):
    assert scheduling_amount(resource, nano_units(quantity)) == amount


@pytest.mark.parametrize(
    "text", ["", "m", ".", "1K", "1gi", "1 Gi", "1e", "1.2.3", "nan", "\u0663"]
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        nano_units(text)
