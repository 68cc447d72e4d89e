import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.labels.hierarchy import ancestors
from tests.engine.helpers import (
    answers,
    ask,
    feed,
    feedback,
    item,
    labelled,
    names,
    restarted,
    settings,
)

PATHS = {
    "bread": "Food > Baked > Bread",
    "cake": "Food > Baked > Cake",
    "fish": "Food > Fish",
    "soup": "Food > Soup",
    "pasta": "Food > Pasta",
    "beans": "Food > Beans",
    "cheese": "Dairy",
    "coffee": "Drink > Coffee",
}
BREAD_OR_CAKE, BREAD_OR_FISH = "w0x0 w6x0", "w0x0 w1x0"


@pytest.fixture
def engine():
    """It has seen clear items, and some that are one of two things with even chances."""
    events = [replace(event, labels=[PATHS[event.labels[0]]]) for event in labelled(1200)]
    for n in range(0, len(events), 6):
        text, other = [(BREAD_OR_CAKE, "cake"), (BREAD_OR_FISH, "fish")][n // 6 % 2]
        events[n] = Event(None, text, labels=[PATHS[["bread", other][n // 12 % 2]]])
    engine = Engine(settings("fast", hierarchy=">", threshold=0.8))
    feed(engine, events)
    return engine


def answer(engine, topic):
    return names(ask(engine, [item(0, topic)])[0])


@pytest.mark.parametrize(
    ("label", "separator", "expected"),
    [
        ("a > b > c", ">", ["a", "a > b"]),
        ("a > b > c", " > ", ["a", "a > b"]),
        ("/a//b", "/", ["/a", "/a/"]),
        ("a -- b", " -- ", ["a"]),
        ("a", "/", []),
    ],
)
def test_ancestors(label, separator, expected):
    assert ancestors(label, separator) == expected


def test_the_answer_is_the_deepest_node_that_is_sure(engine):
    texts = [item(0).text, BREAD_OR_CAKE, BREAD_OR_FISH, "unheard of"]
    questions = [Event(n, text) for n, text in enumerate(texts)]
    published = answers(restarted(engine, frozen=True), questions)
    assert list(map(names, published[:3])) == [[PATHS["bread"]], ["Food > Baked"], ["Food"]]
    assert published == ask(engine, questions)
    leaves = names(ask(engine, questions[1:2], threshold=0)[0])
    assert set(leaves[:2]) == {PATHS["bread"], PATHS["cake"]}


def test_an_inner_node_is_right_for_precision_and_is_no_hit_for_p_at_k(engine):
    before = engine.report().published.total.ratios
    feed(engine, [Event(1, BREAD_OR_CAKE), feedback(1, PATHS["cake"])])
    after = engine.report().published.total.ratios
    assert after["precision"] == (before["precision"][0] + 1, before["precision"][1] + 1)
    assert after["P@1"] == (before["P@1"][0], before["P@1"][1] + 1)


def test_feedback_that_names_an_inner_node_says_nothing_against_its_leaves(engine):
    before = engine.report().published.total.ratios["precision"]
    feed(engine, [x for n in range(60) for x in (item(n), feedback(n, "Food > Baked"))])
    assert answer(engine, "bread") == [PATHS["bread"]]
    right, published = engine.report().published.total.ratios["precision"]
    assert published - right == before[1] - before[0]


def test_precision_and_coverage_are_reported_at_each_depth(engine):
    depths = engine.report().depths
    assert [x.depth for x in depths] == [1, 2, 3]
    assert 1 >= depths[0].coverage > depths[1].coverage > depths[2].coverage > 0.1
    assert all(x.precision > 0.8 for x in depths)


def test_retiring_a_node_retires_its_subtree_and_what_later_appears_under_it(engine):
    engine.apply([LabelCommand("retire", "Food > Baked")])
    engine = restarted(engine)
    feed(engine, [Event(None, "zebra", labels=["Food > Baked > Pie"])] * 30)
    engine.apply([LabelCommand("restore", PATHS["cake"])])
    questions = [item(0), item(0, "cake"), Event(text="zebra")]
    assert not any("Baked" in y for p in ask(engine, questions, threshold=0) for y in names(p))
    assert answer(engine, "fish") == [PATHS["fish"]]
    engine.apply([LabelCommand("restore", "Food > Baked")])
    assert answer(engine, "cake") == [PATHS["cake"]]


def test_renaming_a_node_renames_its_subtree_and_can_be_undone(engine):
    feed(engine, [item(1), LabelCommand("rename", "Food > Baked", "Bakery")])
    engine = restarted(engine)
    right, _ = engine.report().published.total.ratios["P@1"]
    feed(engine, [feedback(1, PATHS["bread"])])
    assert engine.report().published.total.ratios["P@1"][0] == right + 1
    feed(engine, [Event(None, "zebra", labels=["Food > Baked > Pie"])] * 40)
    assert names(ask(engine, [Event(text="zebra")])[0]) == ["Bakery > Pie"]
    assert answer(engine, "cake") == ["Bakery > Cake"]
    engine.apply([LabelCommand("rename", "Bakery", "Food > Baked")])
    assert answer(engine, "cake") == [PATHS["cake"]]
    assert names(ask(engine, [Event(text="zebra")])[0]) == ["Food > Baked > Pie"]


def test_a_node_can_move_down_into_its_own_subtree(engine):
    engine.apply([LabelCommand("rename", "Drink", "Drink > Hot")])
    assert answer(engine, "coffee") == ["Drink > Hot > Coffee"]
    feed(engine, [item(n, "coffee", labels=["Drink > Hot > Coffee"]) for n in range(30)])
    assert answer(engine, "coffee") == ["Drink > Hot > Coffee"]
