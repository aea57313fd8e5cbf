"""Which changes could help a pod that its queue has kept waiting. `Retries` sees to the rest."""

from collections.abc import Hashable

from pyscheduler.framework import OWN_POD, PODS, Action, ApiObject, ClusterEvent, Pod, Sieve
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS, group_keys
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.jobs import Obstacle
from pyscheduler.plugins.fair_share.limits import excesses
from pyscheduler.plugins.fair_share.naming import is_marked_non_preemptible, named_queue
from pyscheduler.plugins.fair_share.objects import QUEUE_RESOURCES, respecified
from pyscheduler.plugins.inter_pod_affinity.terms import NAMESPACES

_FREED = Action.DELETE | Action.UPDATE_POD_SCALE_DOWN, Action.UPDATE_POD_OVERDUE


def events(accounts: Accounts) -> list[ClusterEvent]:
    def limited_shape(pod: Pod) -> Hashable:
        charge = accounts.charge_of(pod)
        if charge and charge.job and charge.job.obstacle is Obstacle.LIMIT:
            return charge.queue_name, charge.size, charge.is_non_preemptible
        return None

    def is_within_limits_now(pod: Pod, _old: Pod, _new: Pod | None) -> bool:
        charge = accounts.charge_of(pod)
        queue = accounts.queue_of(charge)
        if not (charge and queue and limited_shape(pod)):
            return False
        return not any(excesses(accounts, queue, [charge], charge.size.amounts, Amounts()))

    all_alike, by_limit = Sieve(lambda _: None), Sieve(limited_shape)
    return [
        *(ClusterEvent(PODS, each, is_within_limits_now, sieve=by_limit) for each in _FREED),
        ClusterEvent(OWN_POD, Action.UPDATE_POD_SCALE_DOWN),
        ClusterEvent(OWN_POD, Action.UPDATE_POD_LABEL | Action.UPDATE_OTHER, _asks_otherwise),
        ClusterEvent(NAMESPACES, Action.ALL, _names_another, lambda pod: [pod.namespace]),
        *(ClusterEvent(each, Action.ALL, _names_another, group_keys) for each in POD_GROUPS),
        *(
            ClusterEvent(
                each, Action.ALL, lambda _, old, new: respecified(old, new), sieve=all_alike
            )
            for each in QUEUE_RESOURCES
        ),
    ]


def _asks_otherwise(_pod: Pod, old: Pod, new: Pod) -> bool:
    return named_queue(old) != named_queue(new) or is_marked_non_preemptible(
        old
    ) != is_marked_non_preemptible(new)


def _names_another(_pod: Pod, old: ApiObject | None, new: ApiObject | None) -> bool:
    return named_queue(old) != named_queue(new)
