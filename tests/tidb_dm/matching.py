"""How DM reads one source's migrate rules, written apart from the code that makes them."""

import fnmatch
import re


def route(rules, schema, table):
    """The target, or None if it is not replicated. A table of "" is DDL on the database."""
    databases = [rule for rule in rules if not rule["source"]["table"]]
    tables = [rule for rule in rules if rule["source"]["table"]]
    by_database = [rule for rule in databases if _matches(rule, schema, table)]
    by_table = [rule for rule in tables if table and _matches(rule, schema, table)]
    if (databases and not by_database) or (table and tables and not by_table):
        return None
    for level in (by_table, by_database):
        targets = [rule["target"] for rule in level if "target" in rule]
        assert len(targets) <= 1, f"DM fails: {schema}.{table} matches more than one rule"
        if targets:
            return targets[0]["schema"], targets[0].get("table", table)
    return schema, table


def ignores(rules, schema, table):
    """Events and SQL patterns. Each rule holds its filters themselves, in place of their names."""
    first = {}
    for rule in rules:
        patterns = rule["source"]["schema"], rule["source"]["table"]
        usable = not any(pattern.startswith("~") for pattern in patterns)
        if usable and rule.get("binlog_filter_rule") and _matches(rule, schema, table):
            first.setdefault(patterns, rule["binlog_filter_rule"][0])
    return {text for found in first.values() for texts in found.values() for text in texts}


def _matches(rule, schema, table):
    source = rule["source"]
    return _like(source["schema"], schema) and _like(source["table"] or "*", table)


def _like(pattern, name):
    if pattern.startswith("~"):
        return re.search(pattern[1:], name)
    assert "*" not in re.sub(r"\[.*?\]", "_", pattern)[:-1], f"DM rejects {pattern}"
    return fnmatch.fnmatchcase(name, pattern)
