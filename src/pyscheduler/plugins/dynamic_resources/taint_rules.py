"""The taints that DeviceTaintRules put on devices. The slices do not show them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from pyscheduler.framework import Handle, Taint
from pyscheduler.plugins.dynamic_resources.devices import traits_of
from pyscheduler.plugins.dynamic_resources.expressions import compiled
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    DEVICE_TAINT_RULES,
    DeviceClass,
    DeviceSpec,
    DeviceTaintRule,
    ResourceSliceSpec,
    TaintSelector,
)

_Rule = tuple[TaintSelector, Taint]


class TaintRules:
    def __init__(self, handle: Handle, on_change: Callable[[TaintSelector], None]) -> None:
        """`on_change` is told which devices may have other taints now."""
        self._on_change = on_change
        self._by_target: dict[tuple[str, str], dict[tuple[str, str], _Rule]] = {}
        """By pool and device, either of which is empty for any. Then by API version and name."""
        self._classes = handle.watch(DEVICE_CLASSES, self._class_changed)
        for resource in DEVICE_TAINT_RULES:
            handle.watch(resource, partial(self._rule_changed, resource.api_version))

    def taints_of(self, spec: ResourceSliceSpec, device: DeviceSpec) -> Iterator[Taint]:
        for target in product(("", spec.pool.name), ("", device.name)) if self._by_target else ():
            for selector, taint in self._by_target.get(target, {}).values():
                if self._is_described(selector, spec.driver, device):
                    yield taint

    def _is_described(self, selector: TaintSelector, driver: str, device: DeviceSpec) -> bool:
        if selector.driver not in ("", driver):
            return False
        tests = selector.selectors
        if name := selector.device_class_name:
            if name not in self._classes:
                return False
            tests += self._classes[name].spec.selectors
        answers = (
            compiled(each.cel.expression).matches(traits_of(driver, device)) for each in tests
        )
        return all(answer is True for answer in answers)

    def _rule_changed(
        self, api_version: str, old: DeviceTaintRule | None, new: DeviceTaintRule | None
    ) -> None:
        if old and new and old.spec == new.spec:
            return
        if old and (selector := old.spec.device_selector):
            target = selector.pool, selector.device
            del self._by_target[target][api_version, old.name]
            if not self._by_target[target]:
                del self._by_target[target]
            self._on_change(selector)
        if new and (selector := new.spec.device_selector):
            rules = self._by_target.setdefault((selector.pool, selector.device), {})
            rules[api_version, new.name] = selector, new.spec.taint
            self._on_change(selector)

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old and new and old.spec.selectors == new.spec.selectors:
            return
        names = {each.name for each in (old, new) if each}
        for rules in self._by_target.values():
            for selector, _ in rules.values():
                if selector.device_class_name in names:
                    self._on_change(selector)
