"""Device selectors with kube-scheduler's answers for one device. A live test asks it again."""

DEVICE = {
    "name": "d",
    "attributes": {
        "model": {"string": "H100"},
        "padded": {"string": " 1"},
        "cores": {"int": 4},
        "ecc": {"bool": False},
        "b.io/driver": {"version": "1.10.0+build"},
    },
    "capacity": {
        "memory": {"value": "80Gi"},
        "cache": {"value": "1.5Gi"},
        "disk": {"value": "100Ti"},
        "share": {"value": "700m"},
    },
}
OWN, SIZES = 'device.attributes["gpu.example.com"]', 'device.capacity["gpu.example.com"]'
MEMORY, VERSION = f"{SIZES}.memory", 'device.attributes["b.io"].driver'
_TWENTY_FIVE = list(range(25))

TRUE = [
    # Numbers of different types.
    f"{MEMORY}.asApproximateFloat() > 16000000000",
    f"{MEMORY}.asInteger() >= 40e9",
    "1u < 2 && 2.5 > 2u && 1 <= 1.0",
    f"{OWN}.cores == 4.0 && {OWN}.cores in [4u] && {OWN}.cores > 3.5",
    # Optionals.
    f'optional.unwrap([{OWN}.?model, {OWN}.?absent]) == ["H100"]',
    "[optional.of(1), optional.none()].unwrapOpt() == [1]",
    f"{OWN}.?model.optMap(m, m.size()).value() == 4 && [1, 2].last().value() == 2",
    f'[?{OWN}.?absent, ?{OWN}.?model].size() == 1 && {{?"a": {OWN}.?absent}}.size() == 0',
    # Every domain can be looked up, but only those that the device has are listed.
    "device.attributes[?'absent'].hasValue()",
    "device.capacity.?absent.hasValue() && has(device.attributes.absent)",
    "device.attributes['absent'].size() == 0 && !('absent' in device.attributes)",
    "device.attributes['absent'] == {} && device.attributes.size() == 2",
    "device.attributes['absent'].size() == 0 && device.capacity.all(d, d != 'absent')",
    "cel.bind(all, device.attributes, all[?'absent'].hasValue() && !('absent' in all))",
    "dyn(device.attributes)['absent'].size() == 0",
    "device.attributes[?device.driver].model.value() == 'H100'",
    "device.attributes.exists(d, 'model' in device.attributes[d])",
    # Comprehensions with two variables.
    "device.attributes.exists(domain, values, has(values.driver))",
    f"{OWN}.existsOne(name, value, name == 'cores' && value == 4)",
    "[1, 2].transformList(i, x, x + i) == [1, 3]",
    # Versions and quantities.
    f'{VERSION} == semver("1.10.0") && {VERSION} != "1.10.0"',
    'isSemver("1.2.00-a", true) && isSemver("v01", true)',
    f'{MEMORY} in [quantity("40Gi"), quantity("81920Mi")]',
    f"{SIZES}.cache.asInteger() == 1610612736",
    f"{SIZES}.share.asApproximateFloat() > 0.7",
    'quantity("1.5G").isInteger() && isQuantity("Mi") && isQuantity(".5")',
    'quantity("9Ei") == quantity("9223372036854775807")',
    # Strings and sets.
    '"abc".indexOf("c", 30) == -1 && "abc".lastIndexOf("c", 3) == -1',
    '"éaé".substring(1, 3) == "aé" && "éa".lastIndexOf("a") == 1',
    '"".split("").size() == 0 && "abc".split("", 2) == ["a", "bc"]',
    '"a,b,c".split(",", 2) == ["a", "b,c"] && "a,b".split(",", 0).size() == 0',
    f'"%s-%d-%x".format([device.driver, int({OWN}.cores), 255]) == "gpu.example.com-4-ff"',
    f'{OWN}.model.matches("^\\\\pL[0-9]{{3}}$") && string(1.5) == "1.5" && int("7") == 7',
    "sets.contains([dyn(1)], [dyn(1.0)])",
    'duration("90m").getHours() == 1 && -7 / 2 == -3',
    f"cel.bind(_it, {OWN}.model, cel.bind(_a, 1, {OWN}.model == _it && {OWN}.cores == _a + 3))",
]
FALSE = [
    f"{MEMORY}.asApproximateFloat() < 16000000000",
    "device.attributes[?'absent'].model.hasValue()",
    "has(device.attributes.absent.model)",
    "cel.bind(device, {'attributes': {'a': 1}}, device.attributes[?'absent'].hasValue())",
    f'{OWN}.cores == "4"',
    f'"1.10.0" == {VERSION}',
    f"type({VERSION}) in [map]",
    f"has({VERSION}.semver)",
    'isSemver("18446744073709551616.0.0")',
    'isSemver("1.2-a", true)',
    f"{SIZES}.disk.isInteger()",
    'quantity("1000m").isInteger()',
    'quantity("1.5Gi").isInteger()',
    'quantity("500m").add(quantity("500m")).isInteger()',
    'isQuantity(" 1")',
    'isQuantity("1K")',
    "sets.contains([dyn(1)], [dyn(true)])",
]
ERRORS = [
    f"{OWN}.absent == 1",
    f"{OWN}.model > 1",
    f"{OWN}.cores + 1.0 > 3.5",
    f"{OWN}.cores",
    f'{VERSION} == "1.10.0"',
    f"{VERSION} == {OWN}.model",
    'device.attributes["b.io"].?driver.orValue("") == "1.10.0"',
    f'{VERSION} in ["1.10.0"]',
    f"{VERSION}.size() > 0",
    f'"semver" in {VERSION}',
    f"int({OWN}.padded) == 1",
    f"double({OWN}.padded) == 1.0",
    'quantity("1.0").asInteger() == 1',
    "0.0 / 0.0 < 1.0",
]
# All of these are true in kube-scheduler. Each has the words that name what we lack.
UNSUPPORTED = {
    'url("https://a/b").getHost() == "a"': "not support the function url",
    'ip("10.0.0.1").family() == 4': "not support the function ip",
    'isCIDR("10.0.0.0/8")': "not support the function isCIDR",
    '!format.dns1123Label().validate("a").hasValue()': "not support the function validate",
    '"abc".find("b") == "b"': "not support the function find",
    "[1, 2].sum() == 3": "not support the function sum",
    "[1, 2].indexOf(2) == 1": "no matching overload for 'indexOf'",
    '{"a": 1}.transformMap(k, v, v + 1) == {"a": 2}': "not support transformMap",
    "[1].exists_one(i, x, x == 1)": "not support exists_one with two variables",
    "[device.attributes].all(a, a[?'x'].hasValue())": "not support passing on device.attributes",
    "device.?attributes.hasValue()": "not support device.?attributes",
    '"%.1f".format([1234.25]) == "1,234.2"': "not support format('%.1f')",
    '"%s".format([["a"]]) == \'["a"]\'': "not support format() of anything but",
    'string(duration("1.5s")) == "1.5s"': "not support string() of a time",
    'duration("1500ms").getMilliseconds() == 1500': "not support the function getMilliseconds",
    'quantity("1").isInteger() && !quantity("1000m").isInteger()': "spelt in two ways",
    "google.protobuf.Int64Value{value: 1} == 1": "not support message literals",
    " + ".join("1" * 40) + " == 40": "not support an expression that is nested this deeply",
    f"{_TWENTY_FIVE}.all(a, {_TWENTY_FIVE}.all(b, {_TWENTY_FIVE}.all(c, true)))": "10,000 or more",
    f'{_TWENTY_FIVE}.all(a, !"a".matches("\\\\pL{{400}}"))': "this much work for one device",
}
