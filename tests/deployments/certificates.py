"""A private CA, and one certificate for 127.0.0.1 that serves both servers and clients."""

import subprocess
from urllib.parse import quote, urlencode

from support.servers import program


class Certificates:
    def __init__(self, folder):
        self.ca, self.ca_key = folder / "the ca.pem", folder / "ca.key"
        self.certificate, self.key = folder / "leaf.pem", folder / "leaf.key"
        _issue("test CA", self.ca, self.ca_key, "-addext", "keyUsage=keyCertSign")
        signed = "-CA", self.ca, "-CAkey", self.ca_key
        extensions = (
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        )
        _issue("test leaf", self.certificate, self.key, *signed, *extensions)
        self.client_options = {
            "ssl_ca_certs": str(self.ca),
            "ssl_certfile": str(self.certificate),
            "ssl_keyfile": str(self.key),
        }
        self.query = urlencode(self.client_options, quote_via=quote, safe="/")


def _issue(name, certificate, key, *more):
    command = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run(
        [*command, "-out", certificate, "-keyout", key, *more], check=True, capture_output=True
    )
