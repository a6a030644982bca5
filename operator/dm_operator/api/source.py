"""A connection to a server: the spec of a DMSource, and the target of a DMTask."""

from typing import Self

from pydantic import ConfigDict, Field

from dm_operator.api.model import Model, ObjectName, added, rules
from dm_operator.mysql.tls import TlsMode

_UNUSED_SECRET = "mode Disabled uses no Secret; remove one of the two"


class SecretKeyRef(Model):
    name: ObjectName
    """A Secret in the same namespace."""
    key: str = Field(default="password", max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")
    """The key that holds the password."""


class TlsRef(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.mode) || self.mode != 'Disabled' || !has(self.secretName)", _UNUSED_SECRET),
        )
    )

    mode: TlsMode = added(TlsMode.VERIFY_IDENTITY)
    """VerifyIdentity checks who signed the server's certificate, and that it is for this host.
    VerifyCA checks only who signed it. Required encrypts and checks nothing. Disabled sends
    everything in plain text."""
    secret_name: ObjectName | None = None
    """A Secret in the same namespace. Its ca.crt verifies the server, in place of the system's
    authorities. Its tls.crt and tls.key, if present, identify the client."""


class Admin(Model):
    user: str = Field(min_length=1, max_length=128)
    """The account to log in as."""
    password_secret_ref: SecretKeyRef | None = None
    """Where its password is."""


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
    """How the connection is secured. Omitting it means VerifyIdentity, except for a loopback
    address, which is not verified."""
    admin: Admin | None = added(None)
    """A more powerful account, which only a DMCutover uses. Changing it pauses nothing."""

    def without_admin(self) -> Self:
        return self.model_copy(update={"admin": None}) if self.admin else self

    def as_admin(self) -> Self:
        return self.model_copy(update={**dict(self.admin or ()), "admin": None})

    @property
    def secrets(self) -> set[str]:
        """The names of those that a connection to it needs."""
        password = self.password_secret_ref.name if self.password_secret_ref else None
        return set(filter(None, (password, self.tls.secret_name if self.tls else None)))
