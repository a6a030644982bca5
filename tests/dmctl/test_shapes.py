"""DM's extractors and expression filters."""

from dm_operator.dmctl.files import ExpressionFilter, RouteRule
from dm_operator.dmctl.notes import Notes
from dm_operator.dmctl.shapes import added_columns, with_conditions

FILTER = {"schema": "shop", "table": "orders", "insert-value-expr": "total < 0"}


def test_a_filter_that_keeps_whole_rows_out_becomes_a_where_and_says_how_it_differs():
    notes = Notes()
    rules = [{"from": {"schema": "shop"}, "to": {"schema": "new"}}]
    same = ExpressionFilter.model_validate(FILTER | {"delete-value-expr": "total < 0"})
    assert with_conditions(rules, {"e": same}, notes) == [
        {
            **rules[0],
            "from": {"schema": "shop", "table": "orders"},
            "where": "(total < 0) IS NOT TRUE",
        },
        *rules,
    ]
    assert "also applies to the first copy" in next(iter(notes.warnings))
    other = ExpressionFilter.model_validate(FILTER | {"delete-value-expr": "id = 3"})
    assert with_conditions(rules, {"e": other}, notes) == rules
    assert "skips single updates or deletes" in next(iter(notes.refusals))


def test_an_extractor_of_the_whole_name_becomes_a_column():
    notes = Notes()
    route = {
        "schema-pattern": "t*",
        "target-schema": "all",
        "extract-schema": {"schema-regexp": "(.*)", "target-column": "tenant"},
        "extract-table": {"table-regexp": "t_(.*)", "target-column": "part"},
    }
    assert added_columns(RouteRule.model_validate(route), "routes.r", notes) == [
        {"name": "tenant", "type": "VARCHAR(64)", "value": "{schema}"}
    ]
    assert "'t_(.*)' captures" in next(iter(notes.refusals))
