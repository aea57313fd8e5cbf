"""A token and a certificate authority in files, which rotate under a client of the proxy."""

import itertools
import json

from pyscheduler.testing.certificates import write_loopback_certificate

PLUGIN = 'printf \'{"status": {"token": "%s"}}\' "$(cat "$0")"'


class MountedCredentials:
    """`kubeconfig` names the token's file. With `exec_kubeconfig` a plugin reads it."""

    def __init__(self, cluster, proxy, directory):
        self._proxy = proxy
        self._directory = directory
        self._serial = itertools.count()
        self.token = None
        self.rotate_token()
        self._mount("ca.crt", cluster.ca_file.read_text())
        token_file = str(directory / "token")
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", PLUGIN, token_file],
        }
        self.kubeconfig = self._write_kubeconfig("file.conf", {"tokenFile": token_file})
        self.exec_kubeconfig = self._write_kubeconfig("exec.conf", {"exec": plugin})

    def rotate_token(self):
        """The old token is refused from now on."""
        old, self.token = self.token, f"token-{next(self._serial)}"
        self._proxy.accept_token(self.token)
        self._mount("token", self.token)
        if old:
            self._proxy.refuse_token(old)

    def rotate_certificate(self):
        """New connections get a certificate that the old authority does not vouch for."""
        certificate, key = self._directory / "proxy.crt", self._directory / "proxy.key"
        write_loopback_certificate(certificate, key)
        self._mount("ca.crt", certificate.read_text())
        self._proxy.serve_certificate(certificate, key)

    def _mount(self, name, content):
        """Swap a symbolic link, as the kubelet does."""
        target = self._directory / f"{name}.{next(self._serial)}"
        target.write_text(content)
        (self._directory / "next").symlink_to(target)
        (self._directory / "next").replace(self._directory / name)

    def _write_kubeconfig(self, name, user):
        config = json.loads(self._proxy.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["certificate-authority"] = str(self._directory / "ca.crt")
        config["users"][0]["user"] = user
        (self._directory / name).write_text(json.dumps(config))
        return self._directory / name
