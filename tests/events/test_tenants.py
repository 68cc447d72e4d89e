"""Reading whose a record is."""

import pytest

from tests.events.test_debezium import read

ROW = {"id": 7, "text": "hello"}


@pytest.mark.parametrize(("given", "tenant"), [("acme", "acme"), (12, 12), (12.0, 12), (0, 0)])
def test_a_tenant_is_a_string_or_an_integer(given, tenant):
    assert read(ROW | {"account": {"name": given}}, tenant="account.name").tenant == tenant


@pytest.mark.parametrize("given", [None, "", 1.5, True, ["a"], {"a": 1}, "x" * 1001, 2**64])
def test_any_other_is_refused(given):
    assert "tenant" in read(ROW | {"org": given}, tenant="org")


def test_only_feedback_may_say_tenant_in_place_of_the_field():
    assert read({"id": 7, "labels": ["a"], "tenant": "acme"}, tenant="org").tenant == "acme"
    assert "no tenant in 'org'" in read(ROW | {"tenant": "acme"}, tenant="org")


def test_without_the_flag_the_field_is_ignored():
    assert read(ROW | {"tenant": "acme"}).tenant is None


def test_a_key_that_is_the_tenant_is_no_id():
    assert read({"text": "hello", "org": "acme"}, b"acme", tenant="org").id != "acme"


def test_a_change_and_its_deletion_name_the_same_item():
    key, row, flags = {"org": "acme", "id": 7}, ROW | {"org": "acme"}, {"envelope": "debezium"}
    changes = {"op": "c", "after": row}, {"op": "d", "before": {"id": 7, "org": None}}, None
    events = [read(change, key, tenant="org", **flags) for change in changes]
    assert [(x.tenant, x.id, x.tombstone) for x in events] == [
        ("acme", 7, False),
        ("acme", 7, True),
        ("acme", 7, True),
    ]


def test_a_deletion_whose_tenant_cannot_be_told_is_refused():
    flags = {"tenant": "org", "envelope": "debezium"}
    assert read({"op": "d", "before": ROW | {"org": "acme"}}, {"id": 7}, **flags).tenant == "acme"
    assert "the deletion has no tenant" in read({"op": "d", "before": ROW}, {"id": 7}, **flags)
    assert "the deletion has no tenant" in read(None, {"id": 7}, tenant="org")
