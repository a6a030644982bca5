"""A connection to a server: the spec of a DMSource, and the target of a DMTask."""

from pydantic import Field

from dm_operator.api.model import Model, ObjectName


class SecretKeyRef(Model):
    name: ObjectName
    """A Secret in the same namespace."""
    key: str = Field(default="password", max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")
    """The key that holds the password."""


class TlsRef(Model):
    secret_name: ObjectName
    """A Secret in the same namespace. Its ca.crt verifies the server; its tls.crt and tls.key,
    if present, identify the client."""


class Server(Model):
    """How to reach a MySQL-compatible server."""

    host: str = Field(max_length=253, pattern=r"^[-._:a-zA-Z0-9]+$")
    """A host name or an IP address, without a port."""
    port: int = Field(default=3306, ge=1, le=65535)
    """The TCP port."""
    user: str = Field(min_length=1, max_length=128)
    """The account to log in as."""
    password_secret_ref: SecretKeyRef | None = None
    """Where the password is. It is read at each connection, so it can be rotated. Omit it for
    an account with no password."""
    tls: TlsRef | None = None
    """Require TLS, and verify the server."""
