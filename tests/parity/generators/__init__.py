"""Seeded random scenarios that mix the features of all the default plugins."""

from tests.parity.generators.devices import Devices
from tests.parity.generators.dice import Dice
from tests.parity.generators.gated_devices import GatedDevices
from tests.parity.generators.nodes import make_nodes
from tests.parity.generators.pods import Pods
from tests.parity.generators.profiles import make_profiles
from tests.parity.generators.storage import Storage
from tests.parity.generators.workloads import make_budgets, make_controllers, make_services
from tests.parity.scenario import Offer, Scenario


def make_scenario(seed, offer_count, *, alpha=False):
    """Returns the scenario, and the names of all the features that it might have had."""
    dice = Dice(seed)
    profiles = list(make_profiles(dice, alpha=alpha))
    nodes = make_nodes(dice)
    node_names = [node["metadata"]["name"] for node in nodes]
    with dice.recording() as features:
        storage = Storage(dice, node_names)
    dice.features |= features & {"volume: attach limits"}
    pods = Pods(dice, node_names, storage)
    # No two pods start together, since upstream's order of such victims is arbitrary.
    start_times = dice.sample(range(1000), len(nodes) * dice.randint(1, 4))
    with dice.recording() as features:
        residents = [pods.resident(f"resident-{started}", started) for started in start_times]
    dice.features |= {each for each in features if each.startswith("resident:")}
    objects = [*nodes, *residents, *make_services(dice), *make_controllers(dice)]
    objects += [*make_budgets(dice, residents), *storage.attachments()]

    # Dice of their own, so that a change here leaves the rest of a seed's scenario as it is.
    device_dice = Dice(f"{seed} devices")
    devices = GatedDevices(device_dice, nodes) if alpha else Devices(device_dice, node_names)

    offers = []
    for number in range(offer_count):
        profile, profile_features = dice.choice(profiles)
        with dice.recording() as features:
            # Most pods that are to try the gated features have no rules that would stop them first.
            free = alpha and dice.chance(0.7)
            pod = pods.pending(f"pod-{number}", profile["schedulerName"], free=free)
        # A pod that waits for its volumes would never get as far as writing its claims.
        if not pod["spec"].get("volumes") and devices.suit(pod):
            with device_dice.recording() as claimed:
                devices.equip(pod)
            features |= claimed | device_dice.features
        offers.append(Offer(pod, features | profile_features | dice.features))
        if "schedulingGates" in pod["spec"]:
            objects.append(pod)
    objects += storage.objects + devices.objects
    scenario = Scenario(seed, [each for each, _ in profiles], objects, offers, alpha)
    return scenario, dice.offered | device_dice.offered
