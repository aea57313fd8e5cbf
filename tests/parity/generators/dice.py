"""Seeded choices that remember which features they switched on."""

from contextlib import contextmanager
from random import Random


class Dice(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.features = set()
        self.offered = set()
        """Every feature that had a chance, so that one that never came up can be shown."""

    def chance(self, probability):
        return self.random() < probability

    def feature(self, name, probability):
        self.offered.add(name)
        if not self.chance(probability):
            return False
        self.features.add(name)
        return True

    def variant(self, name, options):
        self.offered.update(f"{name} {option}" for option in options)
        option = self.choice(options)
        self.features.add(f"{name} {option}")
        return option

    def some(self, options, most, least=1):
        return self.sample(options, self.randint(least, min(most, len(options))))

    def several(self, make, most):
        return [make() for _ in range(self.randint(1, most))]

    @contextmanager
    def recording(self):
        """Collect the features of one object apart from the rest."""
        outer, self.features = self.features, set()
        yield self.features
        self.features = outer
