import json

import pytest

from pyscheduler.config import load, parse
from tests.unit.config.sample import CATALOG, HEADER, loaded, refusal

URL = "urlPrefix: 'http://127.0.0.1:1'"


def test_defaults_keep_clear_of_the_default_scheduler():
    configuration = load(None, CATALOG)
    election = configuration.leader_election
    assert election.leader_elect
    assert (election.resource_name, election.resource_namespace) == ("pyscheduler", "")
    assert (election.lease_duration, election.renew_deadline, election.retry_period) == (15, 10, 2)
    assert configuration.client_connection.qps is None
    assert (configuration.warnings, configuration.missing_files) == ((), ())


def test_zero_values_mean_the_defaults():
    assert load(None, CATALOG) == loaded(
        "leaderElection: {leaseDuration: 0s, resourceName: '', resourceLock: ''}\n"
        "clientConnection: {qps: 0, burst: 0}"
    )
    assert loaded("extenders: [{httpTimeout: 0s}]").extenders[0].http_timeout == 5


def test_configurations_compare_by_their_settings():
    text = "profiles: [{schedulerName: default-scheduler}]\nclientConnection: {kubeconfig: absent}"
    assert loaded(text) == loaded("# moved down a line\n" + text)
    assert loaded(text) != loaded(text + "\npodMaxBackoffSeconds: 11")
    assert loaded("extenders: [{tlsConfig: {keyData: YQ==}}]") != loaded(
        "extenders: [{tlsConfig: {keyData: Yg==}}]"
    )


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("profiles: [{schedulerName: default-scheduler}]", "will race for those pods"),
        ("leaderElection: {resourceName: kube-scheduler}", "kube-scheduler's own Lease"),
    ],
)
def test_sharing_the_default_schedulers_name_or_lease_warns(body, warning):
    assert [warning in text for text in loaded(body).warnings] == [True]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2", "v1beta3"])
def test_old_versions_load_with_a_warning(version):
    text = HEADER.replace("v1", version) + "healthzBindAddress: 127.0.0.1:10251"
    configuration = parse(text, "c.yaml", CATALOG)
    assert configuration == load(None, CATALOG)
    assert [text.split(": ")[1] for text in configuration.warnings] == [
        "apiVersion",
        "healthzBindAddress",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("profile: []", 'profile: unknown field; did you mean "profiles"?'),
        ("schedulerName: a", 'schedulerName: unknown field; it belongs in an item of "profiles"'),
        ("podInitialBackoffSeconds: 11", "podMaxBackoffSeconds: 10 must be at least"),
        ("profiles: [{schedulerName: a}, {}]", "profiles[1].schedulerName: is required"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]", 'another profile is named "a"'),
        ("leaderElection: {leaseDuration: 10s}", "leaseDuration: 10s must be greater than"),
        ("leaderElection: {retryPeriod: 9s}", "renewDeadline: 10s must be greater than 1.2 times"),
        ("leaderElection: {resourceLock: endpoints}", 'resourceLock: must be "leases"'),
        ("extenders: [{ignoreWithoutName: true}]", "no kube-scheduler has had it: remove it"),
        ("extenders: [{enableHttps: true}]", 'did you mean "enableHTTPS"?'),
        (f"extenders: [{{{URL}, prioritizeVerb: p}}]", "extenders[0].weight: must be greater"),
        ("extenders: [{urlPrefix: 'host:80', filterVerb: f}]", "urlPrefix: must be an http"),
        (f"extenders: [&e {{{URL}, bindVerb: b}}, *e]", "extenders[1].bindVerb: only one"),
        ("extenders: [{managedResources: [{name: cpu}]}]", '"cpu" is not an extended resource'),
        ("extenders: [&e {managedResources: [{name: a.io/b}]}, *e]", "is already managed"),
        ("extenders: [{tlsConfig: {insecure: true, caFile: f}}]", "insecure: cannot be combined"),
    ],
)
def test_a_bad_setting_is_refused(body, message):
    assert message in refusal(HEADER + body)


def test_absent_files_are_listed_with_their_places(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ca.pem").touch()
    missing = loaded(
        "clientConnection: {kubeconfig: kube}\n"
        "extenders: [{tlsConfig: {caFile: ca.pem, certFile: c.pem, keyFile: k, keyData: YQ==}}]"
    ).missing_files
    assert [(str(file), file.is_kubeconfig) for file in missing] == [
        ('c.yaml:3: clientConnection.kubeconfig: there is no file "kube"', True),
        ('c.yaml:4: extenders[0].tlsConfig.certFile: there is no file "c.pem"', False),
    ]


PROBE = "profiles: [{plugins: {score: {enabled: [{name: Probe}]}}, pluginConfig: [%s]}]\n"


def test_the_effective_configuration_loads_as_itself():
    configuration = loaded(
        PROBE % "{name: Probe, args: {address: a, interval: 1m30.5s}}"
        + f"extenders: [{{{URL}, filterVerb: f, tlsConfig: {{caData: YQ==}}}}]\n"
        + "leaderElection: {retryPeriod: 250ms}\nclientConnection: {qps: 2.5}"
    )
    shown = configuration.redacted()
    assert shown["leaderElection"]["retryPeriod"] == "0.25s"
    assert parse(json.dumps(shown), "configz", CATALOG) == configuration


def test_credentials_are_hidden():
    args = (
        "{address: 'https://me:hush@db.example/x?step=5&api_key=hush', extra: {bearerToken: hush,"
        " db: [{PASSWORD: hush}], headers: [{name: Authorization, value: hush}], nodeKey: zone}}"
    )
    shown = loaded(
        PROBE % f"{{name: Probe, args: {args}}}"
        + "extenders: [{urlPrefix: 'http://me:hu@sh@127.0.0.1', tlsConfig: {keyData: hush}}]"
    ).redacted()
    assert "hush" not in json.dumps(shown)
    assert shown["extenders"][0]["urlPrefix"] == "http://REDACTED@127.0.0.1"
    probe = shown["profiles"][0]["pluginConfig"][-1]["args"]
    assert probe["address"] == "https://REDACTED@db.example/x?step=5&api_key=REDACTED"
    assert probe["extra"]["nodeKey"] == "zone"
