"""Which nodes can satisfy a pod's claims, and with what. Filter and Reserve both ask this."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Handle, Ints, Mask, Nodes, Selector, Status
from pyscheduler.framework.storage import (
    CSI_DRIVERS,
    CSI_NODES,
    CSI_STORAGE_CAPACITIES,
    PERSISTENT_VOLUMES,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from pyscheduler.plugins.volumes import topology
from pyscheduler.plugins.volumes.claims import Groups, Storage
from pyscheduler.plugins.volumes.offers import NO_OFFER, Offer, Offers, Taken
from pyscheduler.plugins.volumes.reservations import Binding, Reservations
from pyscheduler.plugins.volumes.scoring import Backing

_UNREACHABLE = Status.unresolvable("node(s) didn't match PersistentVolume's node affinity")
_NO_VOLUME = Status.unresolvable("node(s) didn't find available persistent volumes to bind")
_NO_SPACE = Status.unresolvable("node(s) did not have enough free storage")
_VOLUME_MISSING = Status.unresolvable(
    "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
)
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


class _Kind(NamedTuple):
    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]

    @classmethod
    def of(cls, subject: PersistentVolume | PersistentVolumeClaim) -> "_Kind":
        spec = subject.spec
        attributes_class = spec.volume_attributes_class_name or ""
        return cls(spec.volume_mode, attributes_class, frozenset(spec.access_modes))

    def is_like(self, other: "_Kind") -> bool:
        return self[:2] == other[:2]

    def is_served_by(self, offered: "_Kind") -> bool:
        return self.is_like(offered) and self.access_modes <= offered.access_modes


class _Choice(NamedTuple):
    """One unbound claim's volume on each node."""

    claim: PersistentVolumeClaim
    matched: Mask
    """Elsewhere, one must be provisioned."""
    volume: PersistentVolume | None = None
    """The one that is set aside for the claim."""
    offers: Ints | None = None
    """Failing that, each node's pick of the free ones."""


@dataclass
class Match:
    rejections: list[tuple[Mask, Status]]
    choices: list[_Choice] = field(default_factory=list)
    capacities: dict[str, Ints] = field(default_factory=dict)
    """By claim, each node's offer of room to provision it, if its driver reports any."""


def is_free(volume: PersistentVolume) -> bool:
    return (
        volume.spec.claim_ref is None
        and volume.status.phase == "Available"
        and volume.metadata.deletion_timestamp is None
    )


def could_serve(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Going by class, size and modes."""
    return (
        volume.class_name == claim.class_name
        and volume.size >= (claim.size or 0)
        and _Kind.of(claim).is_like(_Kind.of(volume))
    )


class Matcher:
    def __init__(self, handle: Handle, storage: Storage, reservations: Reservations) -> None:
        self._handle = handle
        self._storage = storage
        self._csi_nodes = handle.watch(CSI_NODES)
        self._reservations = reservations
        self._free: dict[str, Offers] = {}
        self._capacity: dict[str, Offers] = {}
        self._set_aside = Groups[str, str]()
        """Claim key → the volumes whose `claimRef` names it."""
        self._drivers = handle.watch(CSI_DRIVERS)
        handle.watch(PERSISTENT_VOLUMES, self._volume_changed)
        handle.watch(CSI_STORAGE_CAPACITIES, self._capacity_changed)
        reservations.follow_volumes(self._reservation_changed)

    def match(
        self, claims: Sequence[PersistentVolumeClaim], nodes: Nodes, in_gang: bool = False
    ) -> Match:
        match = Match(self._check_bound([claim for claim in claims if claim.is_bound], nodes))
        if unbound := [claim for claim in claims if not claim.is_bound]:
            self._check_unbound(unbound, nodes, match, in_gang)
        return match

    def bindings(self, match: Match, position: int) -> list[Binding]:
        bindings = []
        for claim, matched, volume, offers in match.choices:
            if matched[position] and offers is not None:
                name = self._free[claim.class_name].key_of(offers[position])
                volume = self._storage.volumes[name]
            bindings.append(Binding(claim, volume if matched[position] else None))
        return bindings

    def backings(self, match: Match) -> list[Backing]:
        backings = []
        for claim, matched, volume, offers in match.choices:
            sizes = np.full(len(matched), volume.size if volume else 0)
            if offers is not None:
                sizes = self._free[claim.class_name].capacities(offers)
            has_capacity, capacity = np.zeros_like(matched), np.zeros_like(sizes)
            if (found := match.capacities.get(claim.key)) is not None:
                has_capacity = found != NO_OFFER
                capacity = self._capacity[claim.class_name].capacities(found)
            backings.append(Backing(claim, matched, sizes, has_capacity, capacity))
        return backings

    def _check_bound(
        self, claims: list[PersistentVolumeClaim], nodes: Nodes
    ) -> list[tuple[Mask, Status]]:
        reached = np.ones(len(nodes), bool)
        for claim in claims:
            volume = self._storage.volumes.get(claim.spec.volume_name)
            if volume is None:
                return [(~reached, _UNREACHABLE), (reached, _VOLUME_MISSING)]
            reached &= topology.reaching(topology.of_volume(volume), nodes)
        return [(~reached, _UNREACHABLE)]

    def _check_unbound(
        self, claims: list[PersistentVolumeClaim], nodes: Nodes, match: Match, in_gang: bool
    ) -> None:
        """On each node, only the first claim that cannot be satisfied gives a reason."""
        satisfied, no_space = np.ones(len(nodes), bool), np.zeros(len(nodes), bool)
        unpinned = []
        for claim in claims:
            if (node_name := self._pinned_to(claim)) is None:
                unpinned.append(claim)
            else:
                # A lone pod can wait to see how far the volume reaches. A gang's member cannot.
                shares = in_gang and claim.is_for_many_nodes
                satisfied &= (
                    self._beside(claim, node_name, nodes) if shares else nodes.named([node_name])
                )
                match.choices.append(_Choice(claim, np.zeros(len(nodes), bool)))
        taken = defaultdict[str, Taken](Taken)
        for claim in sorted(unpinned, key=lambda claim: claim.size or 0):
            of_class = taken[claim.class_name] if len(unpinned) > 1 else None
            match.choices.append(self._choose(claim, nodes, of_class))

        for choice in match.choices:
            storage_class = self._storage.classes[choice.claim.class_name]
            satisfied &= choice.matched | _can_provision(storage_class, nodes)
            short = satisfied & ~choice.matched
            if short.any() and self._is_tracked(choice.claim, storage_class):
                if capacity := self._capacity.get(storage_class.name):
                    found = capacity.smallest(capacity.suitable(choice.claim.size or 0), nodes)
                    match.capacities[choice.claim.key] = found
                    short &= found == NO_OFFER
                no_space |= short
                satisfied &= ~short
        match.rejections += [(~satisfied & ~no_space, _NO_VOLUME), (no_space, _NO_SPACE)]

    def _pinned_to(self, claim: PersistentVolumeClaim) -> str | None:
        held = self._reservations.by_claim.get(claim.key)
        return held.node_name if held and not held.volume_name else claim.selected_node

    def _beside(self, claim: PersistentVolumeClaim, node_name: str, nodes: Nodes) -> Mask:
        """The nodes that a volume is sure to reach, if it is provisioned for that one."""
        first, csi_node = self._handle.node(node_name), self._csi_nodes.get(node_name)
        storage_class = self._storage.classes[claim.class_name]
        keys = {each.key for term in topology.of_class(storage_class) for each in term.requirements}
        for driver in (csi_node and csi_node.spec.drivers) or ():
            if driver.name == storage_class.provisioner:
                keys.update(driver.topology_keys or ())
        if first is None:
            return np.zeros(len(nodes), bool)
        shared = {key: first.labels[key] for key in keys if key in first.labels}
        return nodes.matching(Selector.from_labels(shared))

    def _choose(self, claim: PersistentVolumeClaim, nodes: Nodes, taken: Taken | None) -> _Choice:
        if volume := self._set_aside_for(claim):
            return _Choice(claim, topology.reaching(topology.of_volume(volume), nodes), volume)
        free = self._free.get(claim.class_name)
        if free is None:
            return _Choice(claim, np.zeros(len(nodes), bool))
        selector = claim.spec.selector
        suitable = free.suitable(
            claim.size or 0,
            accepts=_Kind.of(claim).is_served_by,
            selector=Selector.of(selector) if selector else Selector.EVERYTHING,
        )
        offers = free.smallest(suitable, nodes, taken)
        return _Choice(claim, offers != NO_OFFER, offers=offers)

    def _set_aside_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        volumes = self._storage.volumes
        held = self._reservations.by_claim.get(claim.key)
        candidates = [volumes[held.volume_name]] if held and held.volume_name else []
        candidates += [
            volumes[name]
            for name in sorted(self._set_aside.of(claim.key))
            if volumes[name].is_meant_for(claim)
        ]
        usable = (each for each in candidates if each.metadata.deletion_timestamp is None)
        return next((each for each in usable if could_serve(each, claim)), None)

    def _is_tracked(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> bool:
        """Whether it can be provisioned only where a CSIStorageCapacity has room for it."""
        driver = self._drivers.get(storage_class.provisioner)
        return claim.size is not None and driver is not None and driver.spec.storage_capacity

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old:
            _withdraw(self._free, old.class_name, old.name)
            if old.spec.claim_ref:
                self._set_aside.discard(old.spec.claim_ref.key, old.name)
        if new and new.spec.claim_ref:
            self._set_aside.add(new.spec.claim_ref.key, new.name)
        elif new and is_free(new):
            offer = Offer(new.size, new.size, topology.of_volume(new), _Kind.of(new), new.labels)
            _shelf(self._free, new.class_name).put(new.name, offer)
            self._reservation_changed(new.name)

    def _reservation_changed(self, volume_name: str) -> None:
        volume = self._storage.volumes.get(volume_name)
        if volume and (free := self._free.get(volume.class_name)):
            free.hold(volume_name, volume_name in self._reservations.claim_by_volume)

    def _capacity_changed(
        self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None
    ) -> None:
        if old:
            _withdraw(self._capacity, old.storage_class_name, old.key)
        if new and new.node_topology and (size := new.largest_volume) is not None:
            offer = Offer(size, new.free_bytes, (Selector.of(new.node_topology),))
            _shelf(self._capacity, new.storage_class_name).put(new.key, offer)


def _shelf(by_class: dict[str, Offers], class_name: str) -> Offers:
    if class_name not in by_class:
        by_class[class_name] = Offers()
    return by_class[class_name]


def _withdraw(by_class: dict[str, Offers], class_name: str, key: str) -> None:
    if offers := by_class.get(class_name):
        offers.remove(key)
        if not offers:
            del by_class[class_name]


def _can_provision(storage_class: StorageClass, nodes: Nodes) -> Mask:
    if storage_class.provisioner in _NO_PROVISIONER:
        return np.zeros(len(nodes), bool)
    return topology.reaching(topology.of_class(storage_class), nodes)
