"""The devices that one pod wants, on the state that both schedulers decide from."""

from tests.parity import extended
from tests.parity.rules import Rules
from tests.parity.scenario import device_claims
from tests.support.inventory import allocation_of


class Wants:
    def __init__(self, pod, objects):
        """`objects(kind)` lists the cluster's, before the attempt."""
        self.pod = pod
        self.rules = Rules.of(objects)
        self.nodes = {each["metadata"]["name"]: each for each in objects("Node")}
        self.claims = device_claims(pod, objects("ResourceClaim"))
        self.unallocated = [each for each in self.claims if not allocation_of(each)]
        self.needs = extended.needs_of(pod, extended.served_resources(self.rules.classes))

    def __bool__(self):
        return bool(self.claims or self.needs)

    def needs_on(self, node):
        """Those that no device plugin serves there."""
        return [n for n in self.needs if extended.lacks_plugin(self.nodes[node], n.resource)]

    def claims_with(self, needs):
        return self.unallocated + extended.claims_for(needs, self.rules.classes)

    def fit(self, node, *waived, needs=None):
        rules = self.rules.without(*waived)
        claims = self.claims_with(self.needs_on(node) if needs is None else needs)
        return rules.can_meet(claims, rules.offered(self.nodes[node]))
