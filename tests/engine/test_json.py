import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamxml.codecs.predictions import label_lists
from streamxml.events.event import Event
from streamxml.events.predictions import Rankings
from tests.engine.helpers import answers, names, trained

K = 3
letters = st.sampled_from('"\\\n\x1f\x7f ') | st.characters(codec="utf-8", min_codepoint=1)
scored = st.tuples(st.text(letters), st.integers(0, 10**6).map(lambda units: units / 10**6))
rows = st.tuples(st.lists(scored, min_size=K, max_size=K), st.integers(0, K))


@given(st.lists(rows, min_size=1, max_size=4))
def test_any_names_and_scores_read_back_as_they_were(rows):
    text = "".join(f"{name}\0" for row, _ in rows for name, _ in row).encode()
    scores = np.array([[score for _, score in row] for row, _ in rows])
    places = np.arange(scores.size).reshape(scores.shape)
    written = label_lists(Rankings(np.array([n for _, n in rows]), scores, None, places, text))
    assert [json.loads(one) for one in written] == [
        [{"label": name, "score": score} for name, score in row[:count]] for row, count in rows
    ]


def test_the_longest_escapes_fit():
    name = "\x01" * 1000
    places, spelled = np.zeros((1, 1), int), f"{name}\0".encode()
    [written] = label_lists(Rankings(np.ones(1), np.ones((1, 1)), None, places, spelled))
    assert json.loads(written) == [{"label": name, "score": 1}]


def test_line_breaks_and_nuls_stay_in_their_prediction():
    event = Event("a\n\0b", "zebra", labels=["c\nd"], source="e\nf")
    _, second = answers(trained(), [event, event])
    assert (second.id, second.source) == ("a\n\0b", "e\nf")
    assert "c\nd" in names(second)
