import json
import os

import pytest
import yaml

from pyscheduler.kube import Credentials, CredentialsError
from pyscheduler.testing.certificates import write_loopback_certificate


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KUBE", "POD_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def load(tmp_path):
    return lambda *args: Credentials(*args, service_account_dir=tmp_path / "account")


@pytest.fixture
def write(tmp_path):
    def write(name, file=None, user=None, namespace=None, **cluster):
        context = {"cluster": name, "user": name, "namespace": namespace}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.test", **cluster}}],
            "users": [{"name": name, "user": user or {"token": name}}],
        }
        path = tmp_path / (file or name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(config))
        return path

    return write


def test_the_flag_beats_the_variable_which_beats_the_home_file(load, write, monkeypatch):
    write("home", ".kube/config")
    assert load().server == "https://home.test"
    monkeypatch.setenv("KUBECONFIG", str(write("variable")))
    assert load().server == "https://variable.test"
    assert load(write("flag")).server == "https://flag.test"


def test_a_list_is_merged_and_the_first_file_wins(load, write, monkeypatch, tmp_path):
    (tmp_path / "empty").touch()
    second = write("second", "deep/config", user={"tokenFile": "token"}, namespace="team")
    (tmp_path / "deep/token").write_text("secret\n")
    shadowed = write("first", "shadowed", server="https://shadowed.test")
    files = [tmp_path / "absent", tmp_path / "empty", write("first"), second, shadowed]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert (load().server, load().namespace) == ("https://first.test", "default")
    chosen = load(None, "second")
    assert chosen.namespace == "team"
    assert chosen.identity.headers == (("Authorization", "Bearer secret"),)


@pytest.fixture
def account(monkeypatch, tmp_path):
    """As in a pod."""
    account = tmp_path / "account"
    account.mkdir()
    write_loopback_certificate(account / "ca.crt", tmp_path / "key")
    (account / "token").write_text("mounted")
    (account / "namespace").write_text("scheduling")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    return account


def test_in_a_pod_the_context_s_namespace_comes_first(load, write, account, monkeypatch):
    assert load(write("a", namespace="team")).namespace == "team"
    assert load(write("a", namespace="default")).namespace == "default"
    assert load(write("a")).namespace == "scheduling"
    monkeypatch.setenv("POD_NAMESPACE", "stated")
    assert load(write("a")).namespace == "stated"


def test_in_a_pod_an_empty_kubeconfig_gives_way_unless_it_was_asked_for(load, account, tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text("kind: Config\nclusters: null\n")
    assert load().server == "https://[::1]:6443"
    with pytest.raises(CredentialsError, match="sets no current-context"):
        load(tmp_path / ".kube/config")


def test_a_kubeconfig_may_be_a_pipe(load, write, monkeypatch, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, write("piped").read_bytes())
    os.close(writer)
    (tmp_path / "pipe").symlink_to(f"/dev/fd/{reader}")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "pipe"))
    assert [load().server, load().server] == ["https://piped.test"] * 2
    os.close(reader)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
        lambda text: text.replace("\n", "\t\n"),
        lambda text: f"{text}---\n",
        lambda text: text.replace("current-context: a", "current-context: 2024-01-02").replace(
            "  name: a\ncurrent", "  name: 2024-01-02\ncurrent"
        ),
    ],
)
def test_a_kubeconfig_is_read_with_kubectl_s_leniency(load, write, save):
    path = write("a")
    path.write_text(save(path.read_text()))
    assert load(path).server == "https://a.test"


def test_the_last_token_from_a_file_outlasts_the_file(load, write, tmp_path):
    credentials = load(write("a", user={"token": "first", "tokenFile": "token"}))

    def token():
        return credentials.reload(rejected=credentials.identity).headers[0][1]

    assert token() == "Bearer first"
    (tmp_path / "token").write_text("second")
    assert token() == "Bearer second"
    (tmp_path / "token").unlink()
    assert token() == "Bearer second"


def test_in_a_pod_the_service_account_is_used(load, account):
    credentials = load()
    assert (credentials.server, credentials.namespace) == ("https://[::1]:6443", "scheduling")
    assert credentials.identity.headers == (("Authorization", "Bearer mounted"),)

    (account / "token").unlink()
    last_good = credentials.identity
    assert credentials.reload(rejected=last_good) is last_good


def test_impersonation_is_not_dropped(load, write):
    credentials = load(write("a", user={"token": "t", "as": "viewer", "as-groups": ["readers"]}))
    assert credentials.identity.headers[1:] == (
        ("Impersonate-User", "viewer"),
        ("Impersonate-Group", "readers"),
    )


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.example.test", "", True),
        ("api.example.test", "other.test, .example.test", False),
        ("api.example.test", "ample.test", True),
        ("api.example.test", "*", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_environments_proxy_follows_kubectls_rules(
    load, write, monkeypatch, host, no_proxy, proxied
):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (load(write("a", server=f"https://{host}")).proxy is not None) == proxied


def plugin(command, *args, **fields):
    return {"user": {"exec": {"apiVersion": "v1", "command": command, "args": [*args], **fields}}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"server": ""}, "has no server"),
        ({"server": "https://a:port"}, "server is not a URL"),
        ({"server": 5}, r"Expected `str`, got `int` - at `\$.clusters\[0\].cluster.server`"),
        ({"proxy-url": "socks5://proxy.test"}, "proxy-url must be an http"),
        ({"certificate-authority": "absent.crt"}, "cannot read .*absent.crt: No such file"),
        ({"certificate-authority-data": "bm8="}, "not a PEM certificate"),
        ({"certificate-authority-data": "!"}, "base64"),
        ({"user": {"client-certificate-data": "bm8="}}, "not a matching"),
        ({"user": {"token": "two\nlines"}}, "characters that no token can have"),
        ({"user": {"token": "t", "as-groups": ["readers"]}}, "but no as"),
        ({"user": {"as": "two\nlines"}}, "characters that no header can have"),
        (plugin("true", interactiveMode="always"), "Invalid enum value 'always'"),
        (plugin("true", env=[{"name": "A=1"}]), "cannot be run: illegal environment"),
        ({"user": {"auth-provider": {"name": "gcp"}}}, "use an exec plugin"),
        (plugin("./absent", installHint="Install\nit"), "cannot be run: .* Install it"),
        (plugin("sh", "-c", "echo log in first >&2; exit 3"), "status 3: log in first"),
        (plugin("echo", "hello"), "printed no ExecCredential"),
        (plugin("echo", '{"status": {}}'), "neither a token nor a certificate"),
    ],
)
def test_a_bad_entry_gets_one_line_that_names_the_cause(load, write, fields, message):
    with pytest.raises(CredentialsError, match=message) as failure:
        load(write("a", **fields))
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "sets no current-context"),
        (b"current-context: x", "has no context 'x'"),
        (b"- a list", "Expected `object`"),
        (
            b"users:\n  token: secret: value",
            "config:2: .*: mapping values are not allowed [a-z ]*$",
        ),
        (b"a: \x01", "the character U.0001 is not allowed"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(load, tmp_path, content, message):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(CredentialsError, match=message) as failure:
        load(tmp_path / "config")
    assert "\n" not in str(failure.value)


def test_having_no_cluster_says_where_to_put_one(load, tmp_path):
    with pytest.raises(CredentialsError, match="pass --kubeconfig"):
        load()
    with pytest.raises(CredentialsError, match=r"cannot read kubeconfig .*absent"):
        load(tmp_path / "absent")
