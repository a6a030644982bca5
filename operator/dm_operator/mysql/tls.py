"""How a connection is secured. Unless it is told otherwise, it verifies the server in full."""

import functools
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass, field
from enum import StrEnum

from dm_operator.problem import Problem

# OpenSSL's codes for a certificate that is good, but is for another name or address.
_WRONG_NAME = (62, 64)


class TlsMode(StrEnum):
    VERIFY_IDENTITY = "VerifyIdentity"
    VERIFY_CA = "VerifyCA"
    REQUIRED = "Required"
    DISABLED = "Disabled"


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM text. Without `ca`, the system's authorities verify the server."""

    mode: TlsMode = TlsMode.VERIFY_IDENTITY
    ca: str | None = None
    certificate: str | None = None
    key: str | None = field(default=None, repr=False)


def is_loopback(address: str) -> bool:
    """For an IP address or a host name."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return address == "localhost"
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@functools.lru_cache(maxsize=64)  # loading the system's authorities takes a tenth of a second
def tls_context(tls: Tls, role: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.mode is TlsMode.VERIFY_IDENTITY
    try:
        if tls.mode is TlsMode.REQUIRED:
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=tls.ca)
        if tls.certificate:
            # The ssl module loads a key only from a file.
            with tempfile.NamedTemporaryFile("w") as pem:
                pem.write(f"{tls.certificate}\n{tls.key or ''}")
                pem.flush()
                context.load_cert_chain(pem.name, password="")
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise Problem(
            "InvalidTLSSecret",
            f"the {role}'s TLS Secret is unusable: {error}. "
            "Its ca.crt must be a PEM certificate. For a client certificate, tls.crt and tls.key "
            "must be a PEM certificate and its matching key.",
            transient=True,
        ) from None
    return context


def remedy(role: str, tls: Tls | None, refusal: ssl.SSLCertVerificationError | None) -> str:
    """For a certificate that was refused or, without a `refusal`, a server that offers no TLS."""
    place = "the DMSource's spec" if role == "source" else "spec.target"
    if refusal is None:
        return (
            "It offers no TLS. Turn TLS on there. To send the password and the rows in plain text "
            f"instead, set this in {place}: tls: {{mode: Disabled}}"
        )
    said = f"Its certificate was refused ({refusal.verify_message.rstrip('.')})."
    if refusal.verify_code in _WRONG_NAME:
        return (
            f"{said} Use the host name that the certificate gives. If it gives none, as the one "
            f"that MySQL makes for itself, set tls.mode: VerifyCA in {place}."
        )
    if tls and tls.ca:
        return f"{said} Check that ca.crt in the TLS Secret is of the authority that signed it."
    return (
        f"{said} If MySQL made it for itself, copy ca.pem from the server's data directory, and "
        f"run: kubectl create secret generic {role}-ca --from-file=ca.crt=ca.pem. Then set this in "
        f"{place}: tls: {{mode: VerifyCA, secretName: {role}-ca}}. To encrypt without verifying "
        "the server, set instead: tls: {mode: Required}"
    )
