"""How an account logs in: what SHOW CREATE USER says of it, in words that any target takes."""

import re

from dm_operator.mysql.accounts import Account
from dm_operator.mysql.connection import Connection

_MARIADB = (
    (re.compile(r" IDENTIFIED BY PASSWORD "), " IDENTIFIED WITH 'mysql_native_password' AS "),
    (re.compile(r" IDENTIFIED VIA (\w+)(?: USING( '[^']*'))?"), r" IDENTIFIED WITH '\1' AS\2"),
)
_NAME = re.compile(r"CREATE USER (?:(['`])(?:(?!\1).|\1\1)*\1@?){2}", re.S)
_CREDENTIAL = re.compile(r" IDENTIFIED WITH '(\w+)'(?: AS (\S+))?")
# The defaults, which not every server can be told.
_DEFAULTS = re.compile(r" PASSWORD (?:HISTORY|REUSE INTERVAL|REQUIRE CURRENT) DEFAULT")
_LOCK = re.compile(r" ACCOUNT (UN)?LOCK(?= |$)")
_DEFAULT_ROLES = re.compile(r" DEFAULT ROLE (.+?)(?= REQUIRE )")


def login_of(shown: str) -> tuple[str, str]:
    """What follows the name, less the lock and the default roles; and those roles."""
    login, roles = _NAME.sub("", shown, 1), _DEFAULT_ROLES.search(shown)
    for pattern, words in _MARIADB:
        login = pattern.sub(words, login, 1)
    login = _LOCK.sub("", _DEFAULT_ROLES.sub("", _DEFAULTS.sub("", login), 1), 1)
    return login, roles[1] if roles else "NONE"


def credential(login: str) -> tuple[str, str]:
    """The plugin, and the hash."""
    found = _CREDENTIAL.search(login)
    return (found[1], found[2] or "") if found else ("", "")


def has_second_password(server: Connection, account: Account) -> bool:
    query = (
        "SELECT 1 FROM mysql.user WHERE user = %s AND host = %s "
        "AND JSON_CONTAINS_PATH(user_attributes, 'one', '$.additional_password')"
    )
    return server.dialect.second_passwords and bool(server.rows(query, account))


def lacking_plugin(target: Connection, login: str) -> str | None:
    """Why the target could not check the account's password."""
    plugin, _ = credential(login)
    query = "SELECT plugin_status FROM information_schema.plugins WHERE plugin_name = %s"
    if not (plugin and target.dialect.standard) or target.value(query, [plugin]) == "ACTIVE":
        return None
    switch = "Start the target with mysql_native_password=ON, or create" * plugin.startswith(
        "mysql_"
    )
    return (
        f"its password is kept for the plugin {plugin}, which the target does not have turned on. "
        f"{switch or 'Create'} the account there yourself, with the same password"
    )
