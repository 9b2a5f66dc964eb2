"""What the library reads from the SQL that a framework sends."""

import pytest

from cacheguard._frameworks.statements import understood


@pytest.mark.parametrize(
    ("statement", "writes"),
    [
        ('SELECT a.update_time, "delete" FROM a WHERE b IN (SELECT count(*) FROM c);', False),
        ("/* note */ (select 1) union (select 2)", False),
        ("SELECT pg_sleep(1)", False),
        ("SET LOCAL search_path = shop", False),
        ("SELECT * FROM a FOR UPDATE", True),
        ("SELECT 1; TRUNCATE a", True),
        ("-- select\nCALL rename_product(1)", True),
    ],
)
def test_a_statement_that_may_write_counts_as_a_write(statement, writes):
    assert understood(statement).writes == writes


@pytest.mark.parametrize(
    ("statement", "calls"),
    [
        ('SELECT shop."Renamed" (id), count(*) FROM a', {"renamed", "count"}),
        ("SET @name = `renamed`(1)", {"renamed"}),
        # A query of the catalog would come too early for a SET TRANSACTION.
        ("SET LOCAL application_name = 'shop (web)'", set()),
    ],
)
def test_only_a_query_calls_functions(statement, calls):
    assert understood(statement).calls == calls


@pytest.mark.parametrize(
    ("begin", "undo", "name"),
    [
        ('SAVEPOINT "s1"', 'ROLLBACK TO SAVEPOINT "s1"', '"s1"'),
        ("/* a */ savepoint Total/* b */", "rollback work to total; -- c", "total"),
        ("SAVE TRANSACTION s1", "ROLLBACK TRANSACTION s1", "s1"),
    ],
)
def test_a_rollback_finds_its_savepoint(begin, undo, name):
    assert understood(begin).begins == understood(undo).undoes == name


@pytest.mark.parametrize(("level", "counts"), [("READ COMMITTED", False), ("SERIALIZABLE", True)])
def test_the_level_that_django_sets_on_mysql_keeps_no_snapshot(level, counts):
    assert understood(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}").sets_isolation == counts
