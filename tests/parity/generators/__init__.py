"""Seeded random scenarios that mix the features of all the default plugins."""

from tests.parity.generators.devices import Devices
from tests.parity.generators.dice import Dice
from tests.parity.generators.nodes import make_nodes
from tests.parity.generators.pods import Pods
from tests.parity.generators.profiles import make_profiles
from tests.parity.generators.storage import Storage
from tests.parity.generators.workloads import make_budgets, make_controllers, make_services
from tests.parity.scenario import Offer, Scenario


def make_scenario(seed, offer_count):
    """Returns the scenario, and the names of all the features that it might have had."""
    dice = Dice(seed)
    profiles = list(make_profiles(dice))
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
    devices = Devices(device_dice, node_names)

    offers = []
    for number in range(offer_count):
        profile, profile_features = dice.choice(profiles)
        with dice.recording() as features:
            pod = pods.pending(f"pod-{number}", profile["schedulerName"])
        # A pod that waits for its volumes would never get as far as writing its claims.
        if not pod["spec"].get("volumes") and device_dice.chance(0.3):
            with device_dice.recording() as claimed:
                claims = devices.claims(f"pod-{number}", pod["metadata"]["namespace"])
            pod["spec"]["resourceClaims"] = claims
            features |= claimed | device_dice.features
        offers.append(Offer(pod, features | profile_features | dice.features))
        if "schedulingGates" in pod["spec"]:
            objects.append(pod)
    objects += storage.objects + devices.objects
    scenario = Scenario(seed, [each for each, _ in profiles], objects, offers)
    return scenario, dice.offered | device_dice.offered
