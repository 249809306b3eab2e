"""Explains why the broker cannot be used, and what to do about it."""

import socket
import ssl

import aiomqtt

from agents_sdk.wire.connecting import EMBEDDED_MEND
from agents_sdk.wire.embedded import HOSTS
from session_watchdog.mqtt.address import BrokerAddress

NOT_AUTHORIZED = 135
_BAD_CREDENTIALS = 134
_UNSUPPORTED_VERSION = 132
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and for an IP address.
_CLIENT_CERTIFICATE = "add certfile=PATH&keyfile=PATH to the URL, with one that its CA has signed"


class BrokerError(ConnectionError):
    """Its text is ready for a user."""


class HungUp(aiomqtt.MqttError):
    """The broker closed the connection without answering."""


def _code(error: BaseException) -> int | None:
    return getattr(getattr(error, "rc", None), "value", None)


def is_old_broker(error: BaseException) -> bool:
    return _code(error) == _UNSUPPORTED_VERSION


def explain(address: BrokerAddress, error: BaseException) -> str:
    """`error` is what a connection attempt raised."""
    if type(error) is aiomqtt.MqttError and error.__context__:
        error = error.__context__  # aiomqtt keeps only the text of an OSError.
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        return str(error)
    return f"The MQTT broker at {address} {_what_and_mend(address, error)}."


def _what_and_mend(address: BrokerAddress, error: BaseException) -> str:
    if isinstance(error, ConnectionRefusedError):
        return (
            "refused the connection, so alerts cannot pass."
            " Start it, pass --mqtt (`none` needs no broker), or try"
            " `session-watchdog serve --embedded`"
        )
    if isinstance(error, socket.gaierror):
        return "has a host name that does not resolve. Check its spelling, and DNS"
    if isinstance(error, TimeoutError):
        return "did not answer in time. Check that it runs, and that no firewall is in between"
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _NAME_MISMATCHES:
            return f"has a certificate that is not for {address.host}. Use a name that it lists"
        return (
            f"has a certificate that is not trusted ({error.verify_message})."
            " Add cafile=PATH to the URL with its CA's certificate, or renew it"
        )
    if isinstance(error, ssl.SSLError | ConnectionResetError) and address.uses_tls:
        return (
            f"broke off the TLS handshake ({getattr(error, 'reason', None) or error.strerror})."
            f" If that port has no TLS, use mqtt://. If it wants a client certificate,"
            f" {_CLIENT_CERTIFICATE}"
        )
    if isinstance(error, HungUp):
        if address.uses_tls:
            return f"hung up. If it wants a client certificate, {_CLIENT_CERTIFICATE}"
        return "hung up. If that port uses TLS, use mqtts://; else check that it is an MQTT port"
    if _code(error) in (_BAD_CREDENTIALS, NOT_AUTHORIZED):
        if address.username is None:
            what = "admits no anonymous client. Put USER:PASSWORD@ before the host in the URL"
            return f"{what}. {EMBEDDED_MEND}" if address.host in HOSTS else what
        return "refused the user name or password. Check both, and percent-encode any punctuation"
    if isinstance(error, aiomqtt.MqttCodeError):
        return (
            f"refused the connection ({error}). It must allow QoS 1, a will and retained messages"
        )
    return f"cannot be reached ({error}). Check the URL and the network"
