from click.testing import CliRunner

from pyscheduler.cli.validate import validate
from tests.unit.config.sample import HEADER


def test_it_prints_plugins_weights_and_warnings(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        HEADER
        + f"""\
clientConnection: {{kubeconfig: {tmp_path}/absent}}
profiles:
- schedulerName: "packer\\e[2J"
  plugins:
    score: {{disabled: [{{name: "*"}}], enabled: [{{name: MostAllocated, weight: 5}}]}}
extenders: [{{urlPrefix: "http://me:hush@127.0.0.1", filterVerb: f}}]
"""
    )
    result = CliRunner().invoke(validate, [str(path)])
    assert result.exit_code == 0
    lines = result.stdout.splitlines()
    assert lines[0] == "Profile packer\\x1b[2J"
    assert "  score       NodeResourcesFit (weight 5)" in lines
    assert "Extender http://REDACTED@127.0.0.1: filter" in lines
    assert result.stderr.startswith(f"warning: {path}:3: clientConnection.kubeconfig: there is no")


def test_a_bad_file_gets_one_line_and_a_failing_exit_code():
    result = CliRunner().invoke(validate, ["-"], input=HEADER + "profile: []")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == '<stdin>:3: profile: unknown field; did you mean "profiles"?\n'


def test_it_shows_the_default_plugins_of_the_version():
    older, newer = (
        CliRunner().invoke(validate, ["-", *flags], input=HEADER).stdout
        for flags in ([], ["--kubernetes-version=1.36"])
    )
    assert ("NodeDeclaredFeatures" in older, "Kubernetes 1.34." in older) == (False, True)
    assert ("NodeDeclaredFeatures" in newer, "Kubernetes 1.36." in newer) == (True, True)
