"""What counts as the same word, seen through what a model learns."""

import unicodedata

import pytest

from streamxml.events.event import Event
from tests.model.helpers import best, make, ranked, step

WORDS = [
    *("c", "c++", "c#", "r", "go", "3d", "->", "=>", "€", "🍕", "🍣"),
    *("café", "Straße", "привет", "ελλάδα", "مرحبا", "हिन्दी"),
    *("東京都", "京都府", "すし", "ภาษาไทย", "한국어"),
]


@pytest.fixture(scope="module", params=["ensemble", "fast"])
def model(request):
    model = make(request.param)
    events = [Event(text=f"about {word} here", labels=[str(i)]) for i, word in enumerate(WORDS)]
    step(model, events * 8, 5)
    return model


@pytest.mark.parametrize("word", WORDS)
def test_each_word_is_a_feature_in_any_case_and_form(model, word):
    expected = [str(WORDS.index(word))]
    assert best(model, word, k=1) == expected
    for form in ("NFC", "NFD", "NFKC"):
        text = unicodedata.normalize(form, word.upper())
        assert ranked(model, [Event(text=text)]) == ranked(model, [Event(text=word)])


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("I like (C++), really.", "c++"),
        ("cafe", "café"),
        ("ＧＯ", "go"),
        ("x\0go\0y", "go"),
        ("“go”—now", "go"),
        ("私は東京都に住む", "東京都"),
        ("ฉันพูดภาษาไทยได้", "ภาษาไทย"),
        ("한국어를", "한국어"),
        ("yum🍕!", "🍕"),
    ],
)
def test_a_word_is_found_in_its_surroundings(model, text, word):
    assert best(model, text, k=1) == [str(WORDS.index(word))]


def test_word_order_can_decide():
    model = make()
    events = [
        Event(text="dog bites man", labels=["dull"]),
        Event(text="man bites dog", labels=["news"]),
    ]
    step(model, events * 30, 5)
    assert [best(model, event.text, k=1) for event in events] == [["dull"], ["news"]]


def test_the_sign_and_size_of_a_number_matter_and_the_order_of_features_does_not():
    model = make()
    values = {"debt": -4e6, "small": 1e6, "large": 9e6}
    events = [Event(features={"sum": v, "shop=a": 1.0}, labels=[y]) for y, v in values.items()]
    step(model, events * 300, 5)
    for event in events:
        assert best(model, features=event.features, k=1) == event.labels
        backwards = dict(reversed(event.features.items()))
        assert ranked(model, [Event(features=backwards)]) == ranked(
            model, [Event(features=event.features)]
        )
