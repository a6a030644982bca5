"""What DM does with a table or an event, asked one name at a time.

It works on the files' own dicts and shares no code with the importer, which never sees a name.
"""

import re

SYSTEM = {"mysql", "sys", "information_schema", "performance_schema", "metrics_schema"}
SYSTEM |= {"dm_heartbeat", "inspection_schema"}
DML = {"insert", "update", "delete"}
DDL = {"create database", "alter database", "create table", "alter table", "create index"}
DDL |= {"drop database", "drop table", "drop index", "rename table", "truncate table"}
GROUPS = {"all", "none", "all ddl", "all dml", "none ddl", "none dml"}


class Ambiguous(Exception):
    """DM stops the task."""


def wild(pattern, name):
    if pattern in ("*", ""):
        return pattern == "*" or name == ""
    if not name:
        return False
    end = pattern.find("]") if pattern[0] == "[" else -1
    if end < 0:
        return pattern[0] in ("?", name[0]) and wild(pattern[1:], name[1:])
    body = pattern[1:end]
    negated = body.startswith("!") and body != "!"
    body, inside = body[negated:], False
    while body:
        span = 3 if len(body) >= 3 and body[1] == "-" else 1
        inside |= body[0] <= name[0] <= body[span - 1]
        body = body[span:]
    return inside != negated and wild(pattern[end + 1 :], name[1:])


class Subtask:
    def __init__(self, task, source):
        (self.instance,) = (
            each for each in task["mysql-instances"] if each["source-id"] == source["source-id"]
        )
        self.task, self.source = task, source
        sensitive = task.get("case-sensitive") or source.get("case-sensitive")
        self.fold = str if sensitive else str.lower

    def named(self, pattern, name):
        pattern, name = self.fold(pattern), self.fold(name)
        if pattern.startswith("~"):
            return bool(re.search(pattern[1:].replace("[:digit:]", "0-9"), name, re.ASCII))
        return wild(pattern, name)

    def selects(self, schema, table):
        if schema.lower() in SYSTEM:
            return False
        lists = self.task.get("block-allow-list") or self.task.get("black-white-list") or {}
        rules = lists.get(
            self.instance.get("block-allow-list") or self.instance.get("black-white-list"), {}
        )

        def has_db(key):
            return any(self.named(pattern, schema) for pattern in rules.get(key) or ())

        def has_table(key):
            return any(
                self.named(entry["db-name"], schema) and self.named(entry["tbl-name"], table)
                for entry in rules.get(key) or ()
            )

        if not has_db("do-dbs") if rules.get("do-dbs") else has_db("ignore-dbs"):
            return False
        if table == "" or has_table("do-tables"):
            return True
        return not has_table("ignore-tables") and not rules.get("do-tables")

    def route(self, schema, table):
        if not self.selects(schema, table):
            return None
        rules = [self.task["routes"][name] for name in self.instance.get("route-rules", ())]
        rules = [rule for rule in rules if self.named(rule["schema-pattern"], schema)]
        deciding = [
            r for r in rules if r.get("table-pattern") and self.named(r["table-pattern"], table)
        ] or [r for r in rules if not r.get("table-pattern")]
        if len(deciding) > 1:
            raise Ambiguous
        rule = deciding[0] if deciding else {}
        return rule.get("target-schema") or schema, rule.get("target-table") or table

    def skips(self, schema, table, event, sql=""):
        for (schemas, tables), rule in self._filters().items():
            if wild(schemas, self.fold(schema)) and (not tables or wild(tables, self.fold(table))):
                tests = [_has_event(rule, event)]
                if sql and rule.get("sql-pattern"):
                    tests.append(re.search("|".join(rule["sql-pattern"]), sql, re.I | re.A))
                if any(tests) if rule["action"] == "Ignore" else not all(tests):
                    return True
        return False

    def _filters(self):
        rules = [self.task["filters"][name] for name in self.instance.get("filter-rules", ())]
        kept = {}
        for rule in rules + self.source.get("filters", []):
            key = self.fold(rule["schema-pattern"]), self.fold(rule.get("table-pattern", ""))
            valid = rule["action"] in ("Ignore", "Do") and set(_events(rule)) <= DML | DDL | GROUPS
            if valid and "*" not in key[0][:-1] + key[1][:-1]:
                kept.setdefault(key, rule)
        return kept


def _events(rule):
    return [event.lower().replace(" schema", " database") for event in rule.get("events", ())]


def _has_event(rule, event):
    group = "dml" if event in DML else "ddl"
    verdicts = {"all": True, f"all {group}": True, event: True}
    verdicts |= {"none": False, f"none {group}": False}
    return next((verdicts[entry] for entry in _events(rule) if entry in verdicts), False)
