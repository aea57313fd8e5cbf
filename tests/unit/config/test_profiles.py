import pytest

from pyscheduler.config import POINTS, Catalog, ConfigError, load, parse
from pyscheduler.loader import load_plugins
from tests.unit.config.sample import (
    CATALOG,
    HEADER,
    AffinityArgs,
    FitArgs,
    Strategy,
    Weighted,
    loaded,
    profile,
    refusal,
    spec,
)

TAINT, AFFINITY, FIT, SPREAD = (
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
)


def entries(*names):
    return "[" + ", ".join(f"{{name: '{name}'}}" for name in names) + "]"


def at(point, enabled=(), disabled=()):
    return f"{point}: {{enabled: {entries(*enabled)}, disabled: {entries(*disabled)}}}"


def fit_args(args):
    return f"pluginConfig: [{{name: {FIT}, args: {args}}}]"


def test_no_file_gives_one_profile_of_the_defaults():
    (default,) = load(None, CATALOG).profiles
    assert default.scheduler_name == "pyscheduler"
    assert tuple(default.plugins) == POINTS
    assert default.plugins["preFilter"] == (AFFINITY, FIT)
    assert default.weights == {TAINT: 3, AFFINITY: 2, FIT: 1, SPREAD: 2}
    assert default.args == {AFFINITY: AffinityArgs(), FIT: FitArgs()}


@pytest.mark.parametrize(
    ("plugins", "filters"),
    [
        (at("multiPoint", ["Extra", AFFINITY]), (TAINT, AFFINITY, FIT, SPREAD, "Extra")),
        (at("multiPoint", [TAINT], [TAINT, FIT]), (AFFINITY, SPREAD, TAINT)),
        (at("multiPoint", ["PrioritySort", "DefaultBinder", FIT], ["*"]), (FIT,)),
        (at("filter", ["Extra", SPREAD, FIT]), (SPREAD, FIT, TAINT, AFFINITY, "Extra")),
        (at("filter", [TAINT], [TAINT]), (AFFINITY, FIT, SPREAD, TAINT)),
        (at("filter", ["Extra", FIT], ["*"]), ("Extra", FIT)),
        (at("score", [], ["*"]), (TAINT, AFFINITY, FIT, SPREAD)),
    ],
)
def test_order_after_merging(plugins, filters):
    assert profile(f"plugins: {{{plugins}}}").plugins["filter"] == filters


def test_weight_comes_from_score_then_multi_point_and_is_one_if_left_out():
    merged = profile(
        f"plugins: {{multiPoint: {{enabled: [{{name: {FIT}, weight: 7}}, {{name: {TAINT}}},"
        f" {{name: Extra, weight: 4}}]}},"
        f" score: {{enabled: [{{name: {FIT}, weight: 9}}, {{name: {SPREAD}}}]}}}}"
    )
    assert merged.weights == {FIT: 9, SPREAD: 1, TAINT: 1, AFFINITY: 2, "Extra": 4}


def test_a_plugin_may_be_enabled_where_it_is_idle():
    assert profile(f"plugins: {{{at('preScore', [TAINT])}}}").plugins["preScore"] == ()


def test_a_profile_overrides_the_global_percentage_even_with_zero():
    configuration = loaded(
        "percentageOfNodesToScore: 40\n"
        "profiles: [{schedulerName: a}, {schedulerName: b, percentageOfNodesToScore: 0}]"
    )
    assert [p.percentage_of_nodes_to_score for p in configuration.profiles] == [40, 0]


def test_a_strategy_named_as_a_score_plugin_configures_fit():
    merged = profile(
        "plugins: {score: {enabled: [{name: MostAllocated, weight: 5}],"
        " disabled: [{name: LeastAllocated}, {name: TopologySpreadConstraint}]}}, "
        + fit_args("{scoringStrategy: {resources: [{name: cpu}]}}")
    )
    assert merged.weights == {FIT: 5, TAINT: 3, AFFINITY: 2}
    assert merged.plugins["score"][0] == FIT
    assert merged.args[FIT].scoring_strategy == Strategy("MostAllocated", (Weighted("cpu"),))


@pytest.mark.parametrize(("name", "scores"), [("LeastAllocated", False), ("MostAllocated", True)])
def test_disabling_a_strategy_disables_fit_only_if_it_is_the_one_in_use(name, scores):
    assert (FIT in profile(f"plugins: {{{at('score', [], [name])}}}").weights) is scores


def test_a_real_plugin_wins_over_an_alias():
    catalog = Catalog({**CATALOG.plugins, "MostAllocated": spec("score")}, CATALOG.defaults)
    text = f"{HEADER}profiles: [{{plugins: {{{at('score', ['MostAllocated'])}}}}}]"
    (merged,) = parse(text, "c.yaml", catalog).profiles
    assert merged.plugins["score"][-1] == "MostAllocated"
    assert merged.args[FIT] == FitArgs()


def test_resources_ignored_for_an_extender_replace_fits_own():
    configuration = loaded(
        "extenders:\n"
        "- managedResources: [{name: a.io/x, ignoredByScheduler: true}, {name: a.io/y}]\n"
        "profiles:\n- {schedulerName: a}\n"
        f"- {{schedulerName: b, {fit_args('{ignoredResources: [b.io/z]}')}}}"
    )
    assert [p.args[FIT].ignored_resources for p in configuration.profiles] == [("a.io/x",)] * 2
    (warning,) = configuration.warnings
    assert "profiles[1].pluginConfig[0].args.ignoredResources: replaced by" in warning


def test_args_may_state_their_version_and_kind():
    args = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: NodeResourcesFitArgs}"
    assert profile(fit_args(args)).args[FIT] == FitArgs()


def test_a_disabled_plugin_has_no_args():
    assert FIT not in profile(f"plugins: {{{at('multiPoint', [], [FIT])}}}, {fit_args('{}')}").args


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        (f"plugins: {{{at('score', [], ['NodeAfinity'])}}}", 'did you mean "NodeAffinity"?'),
        (f"plugins: {{{at('score', [], ['SelectorSpread'])}}}", "use PodTopologySpread"),
        ("pluginConfig: [{name: Other, args: {a: 1}}]", 'has no effect: unknown plugin "Other"'),
        (f"pluginConfig: [{{name: {TAINT}, args: {{a: 1}}}}]", "takes no args"),
    ],
)
def test_settings_without_effect_load_with_a_warning(fields, warning):
    configuration = loaded(f"profiles: [{{{fields}}}]")
    assert configuration == load(None, CATALOG)
    assert [warning in text for text in configuration.warnings] == [True]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            f"plugins: {{{at('filter', [FIT, FIT])}}}",
            "enabled[1].name: NodeResourcesFit is already",
        ),
        (f"plugins: {{{at('bind', [TAINT])}}}", "does not run at bind, only at filter, score"),
        (f"plugins: {{{at('filter', ['PodGroupPodsCount'])}}}", "does not implement it"),
        (f"plugins: {{{at('filter', ['MostAllocated'])}}}", 'works only under "score"'),
        (f"plugins: {{{at('score', ['NodeResourcesMostAllocated'])}}}", "type MostAllocated"),
        (f"plugins: {{{at('score', ['MostAllocated', 'LeastAllocated'])}}}", "already gives"),
        (
            f"plugins: {{{at('score', ['MostAllocated'])}}}, "
            + fit_args("{scoringStrategy: {type: LeastAllocated}}"),
            'already gives the strategy "LeastAllocated"',
        ),
        (
            "plugins: {score: {enabled: [{name: Extra, weight: -1}]}}",
            "weight: must not be negative",
        ),
        (f"plugins: {{{at('multiPoint', [], ['*'])}}}", "needs a queueSort plugin"),
        (f"plugins: {{{at('bind', [], ['*'])}}}", "needs a bind plugin; enable DefaultBinder"),
        (f"plugins: {{{at('multiPoint', ['AgeSort'])}}}", "there are PrioritySort and AgeSort"),
        (f"plugins: {{{at('score', ['Probe'])}}}", "Probe needs args here (address: is required)"),
        ("pluginConfig: [{name: A}, {name: A}]", 'pluginConfig[1].name: "A" is configured twice'),
        ("pluginConfig: [{name: Probe, args: {address: 1}}]", "address: expected a string"),
        (fit_args("{kind: FitArgs}"), 'args.kind: must be "NodeResourcesFitArgs"'),
        (fit_args("{apiVersion: v1}"), "args.apiVersion: must be"),
        (fit_args("[]"), "args: expected a mapping, got a list"),
        (fit_args("{scoringStrategy: {}}"), "args.scoringStrategy.type: is required"),
        (
            f"pluginConfig: [{{name: {AFFINITY}, args: {{addedAffinity: {{required: 1}}}}}}]",
            "args.addedAffinity.required: unknown field",
        ),
    ],
)
def test_a_bad_profile_is_refused(fields, message):
    assert message in refusal(f"{HEADER}profiles: [{{{fields}}}]")


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("", "this one uses AgeSort and the first uses PrioritySort"),
        ("SORT, pluginConfig: [{name: AgeSort, args: {reverse: true}}]", "the same args"),
    ],
)
def test_profiles_must_sort_the_queue_alike(first, message):
    text = f"profiles: [{{schedulerName: a, {first}}}, {{schedulerName: b, SORT}}]"
    sort = f"plugins: {{{at('queueSort', ['AgeSort'], ['*'])}}}"
    assert message in refusal(HEADER + text.replace("SORT", sort))


def with_gang_args(first, second):
    sort = f"plugins: {{{at('queueSort', ['Coscheduling'], ['*'])}}}"
    text = f"{HEADER}profiles:\n"
    for name, args in ("a", first), ("b", second):
        plugin_config = f"pluginConfig: [{{name: Coscheduling, args: {args}}}]"
        text += f"- {{schedulerName: {name}, {sort}, {plugin_config}}}\n"
    return parse(text, "file", load_plugins([]).catalog)


def test_infer_gangs_may_differ_between_profiles():
    both = with_gang_args("{reserveAfterSeconds: 5}", "{reserveAfterSeconds: 5, inferGangs: true}")
    assert [each.args["Coscheduling"].infer_gangs for each in both.profiles] == [False, True]


@pytest.mark.parametrize(
    ("arg", "value"),
    [("reserveAfterSeconds", 5), ("writeVolcanoPhases", "true"), ("topologyLevels", "[rack]")],
)
def test_no_other_arg_of_coscheduling_may_differ(arg, value):
    with pytest.raises(ConfigError, match=f"the same args in all profiles, but {arg} differs"):
        with_gang_args("{}", f"{{inferGangs: true, {arg}: {value}}}")


def test_every_unknown_plugin_is_reported():
    text = f"profiles:\n- plugins:\n    {at('score', ['Zed'])}\n    {at('filter', ['extra'])}"
    assert refusal(HEADER + text).splitlines() == [
        'c.yaml:5: profiles[0].plugins.score.enabled[0].name: unknown plugin "Zed"; '
        "if it is your own, add --plugin-dir",
        'c.yaml:6: profiles[0].plugins.filter.enabled[0].name: unknown plugin "extra"'
        '; did you mean "Extra"?',
    ]


def test_a_plugins_own_check_points_at_the_line():
    text = f"""\
profiles:
- pluginConfig:
  - name: {FIT}
    args:
      scoringStrategy:
        type: MostAllocated
        resources:
        - name: cpu
        - name: pods
"""
    assert refusal(HEADER + text) == (
        "c.yaml:11: profiles[0].pluginConfig[0].args.scoringStrategy.resources[1].name: "
        "cannot be scored"
    )
