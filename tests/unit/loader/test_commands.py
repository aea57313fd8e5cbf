import pytest
import structlog
from click.testing import CliRunner

from pyscheduler.cli.plugins import plugins
from pyscheduler.cli.validate import validate
from pyscheduler.plugins import BUILT_IN
from tests.unit.config.sample import HEADER

DIR = ["--plugin-dir", "plugins"]
CONFIG = HEADER + "profiles: [{plugins: {filter: {enabled: [{name: Mine}]}}, pluginConfig: [%s]}]"
MINE = '''
class Mine(Plugin):
    """Does things.

    In detail."""
    class Args(PluginArgs):
        %s
        max_age: Duration = Duration(90)
        zones: tuple[str, ...] = ("a",)
    def events(self):
        %s
        return [ClusterEvent(NODES, Action.ADD | Action.UPDATE)]
    def filter(self, state, pod, node): pass
    def score(self, state, pod, node): pass
'''


@pytest.fixture(autouse=True)
def _forget_the_runners_stream():
    yield
    structlog.reset_defaults()


def test_plugins_shows_points_events_and_args(write):
    write("a.py", MINE % ("", ""))
    assert CliRunner().invoke(plugins, [*DIR, "Mine"]).output.splitlines() == [
        "Mine (plugins/a.py)",
        "  Does things.",
        "  points  filter, score",
        "  events  Node: ADD, UPDATE",
        '  args    maxAge: duration = "90s"',
        '          zones: list of string = ["a"]',
    ]


@pytest.mark.parametrize(
    ("field", "statement", "expected"),
    [
        ("url: str", "", "not known until it is given its args\n  args    url: string, required"),
        ("", "open('absent')", "not known, as it does not start offline (FileNotFoundError"),
    ],
)
def test_plugins_lists_one_that_cannot_start(write, field, statement, expected):
    write("a.py", MINE % (field, statement))
    result = CliRunner().invoke(plugins, [*DIR, "Mine"])
    assert result.exit_code == 0
    assert expected in result.stdout


def test_plugins_lists_every_built_in_with_its_events():
    result = CliRunner().invoke(plugins)
    assert result.stdout.count("(built in)") == len(BUILT_IN)
    assert "not known" not in result.stdout


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("nodeport", 'did you mean "NodePorts"'),
        ("SelectorSpread", "Kubernetes removed it: use PodTopologySpread"),
        ("PodGroupPodsCount", "pyscheduler does not implement it"),
    ],
)
def test_plugins_answers_an_unknown_name_as_a_configuration_does(name, advice):
    result = CliRunner().invoke(plugins, [name])
    assert result.exit_code == 1
    assert advice in result.stderr


def test_plugins_shows_the_plugin_that_serves_a_name():
    result = CliRunner().invoke(plugins, ["GangScheduling"])
    assert result.stdout.startswith("Coscheduling (built in)\n")


def test_validate_warns_of_a_plugin_that_no_profile_enables(write):
    write("a.py", MINE % ("", ""))
    result = CliRunner().invoke(validate, ["-", *DIR], input=HEADER)
    assert result.stderr == "warning: Mine is loaded, but no profile enables it\n"
    assert CliRunner().invoke(validate, ["-", *DIR], input=CONFIG % "").stderr == ""


def test_validate_checks_a_plugins_args(write):
    write("a.py", MINE % ("", ""))
    assert CliRunner().invoke(validate, ["-", *DIR], input=CONFIG % "").exit_code == 0
    bad = CONFIG % "{name: Mine, args: {maxage: 1s}}"
    result = CliRunner().invoke(validate, ["-", *DIR], input=bad)
    assert result.exit_code == 1
    assert 'did you mean "maxAge"' in result.stderr


@pytest.mark.parametrize(("command", "args"), [(plugins, []), (validate, ["-"])])
def test_a_broken_file_gets_one_line(write, command, args):
    write("a.py", "1 / 0")
    result = CliRunner().invoke(command, [*args, *DIR], input=HEADER)
    assert result.exit_code == 1
    assert result.output == "plugins/a.py:2: ZeroDivisionError: division by zero\n"


def test_plugins_shows_the_events_of_the_version(write):
    write(
        "a.py",
        MINE
        % ("", "if self.handle.kubernetes_version.has(Behaviour.NODE_NAME_FIRST): return None"),
    )
    result = CliRunner().invoke(plugins, [*DIR, "Mine", "--kubernetes-version=1.37"])
    assert "  events  any change" in result.stdout.splitlines()
