"""Text as people write it: other spellings, typos, banners, quotes and ids."""

import random
import string

import numpy as np
import pytest
from msgspec.structs import replace

from streamxml.events.event import Event, EventBatch
from streamxml.features import texts
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise
from tests.data import data_path
from tests.model.helpers import MIB, copy_of, differences, make, ranked, step

SAME = [
    *[("ışık", "IŞIK"), ("İstanbul", "istanbul"), ("łódź", "lodz"), ("smørrebrød", "smorrebrod")],
    *[("đường", "duong"), ("ħobż", "hobz"), ("cœur", "coeur"), ("blåbær", "blabaer")],
    *[("مدرسة", "مَدْرَسَة"), ("جميل", "جـــميل"), ("أحمد", "احمد"), ("إسلام", "اسلام")],
    *[("کیف", "كيف"), ("مستشفى", "مستشفي"), ("שלום", "שָׁלוֹם"), ("۱۴۰۲", "1402")],
]
APART = [("कल", "काल"), ("कम", "कुम"), ("ปา", "ป่า"), ("かき", "かぎ"), ("xr700", "xr800")]
NEAR = [
    *(("password", typo) for typo in ("pasword", "passwrod", "passwoord", "oassword", "pass word")),
    *[("XR-200", "XR200"), ("TX900", "TX-900"), ("TX900", "TX 900"), ("e-mail", "email")],
    *[("Prüfung", "Pruefung"), ("Rückgängig", "Rueckgaengig"), ("Gebuehr", "Gebühr")],
    *[("Drucker", "Laserdrucker"), ("Drucker", "Druckerpatrone"), ("Farbscanner", "Scanner")],
    *[("пароль", "пароьл"), ("please", "pleeeease")],
]
LEARNED = list(dict.fromkeys([x for x, _ in SAME + NEAR] + [x for pair in APART for x in pair]))


def lessons():
    return [Event(text=word, labels=[str(i)]) for i, word in enumerate(LEARNED)] * 30


@pytest.fixture(scope="module")
def speller():
    model = make()
    step(model, lessons(), 5)
    return model


def answer(model, text):
    return ranked(model, [Event(text=text)])[0]


def score(model, text, learned):
    return dict(answer(model, text)).get(str(LEARNED.index(learned)), 0.0)


@pytest.mark.parametrize(("learned", "asked"), SAME)
def test_another_way_to_type_a_word_has_the_same_answer(speller, learned, asked):
    assert score(speller, learned, learned) > 0.9
    assert answer(speller, asked) == answer(speller, learned)


@pytest.mark.parametrize(("one", "other"), APART)
def test_words_that_differ_by_a_vowel_mark_or_a_digit_stay_apart(speller, one, other):
    assert score(speller, one, one) > 0.8 and score(speller, one, other) < 0.1
    assert score(speller, other, other) > 0.8 and score(speller, other, one) < 0.1


@pytest.mark.parametrize(("learned", "asked"), NEAR)
def test_a_near_spelling_gets_most_of_the_credit(speller, learned, asked):
    assert score(speller, asked, learned) > 0.6 * score(speller, learned, learned)


def test_a_new_word_that_resembles_a_known_one_is_learned_as_itself():
    model = make()
    step(model, [Event(text=word, labels=[word[::-1]]) for word in ("dessert", "pasta")] * 30, 5)
    step(model, [Event(text="desert", labels=["sand"])] * 5, 5)
    assert [answer(model, word)[0][0] for word in ("desert", "dessert")] == ["sand", "tressed"]


def test_an_evicted_word_gives_up_its_spellings():
    model, draw = make(memory=4 * MIB), random.Random(0)
    for _ in range(40):
        words = [gibberish(draw, 8) for _ in range(100)]
        step(model, [Event(text=text, labels=["noise"]) for text in words * 2], 5)
    step(model, [Event(text=word, labels=[word[:2]]) for word in ("password", "invoice")] * 40, 5)
    arrays = model.arrays()
    filed = arrays["features.spellings.entries"].view(np.uint64)[:, 0]
    assert model.evictions()["features"] > 0
    assert np.isin(filed[filed != 0], arrays["features.keys"]).all()
    assert answer(model, "pasword")[0][0] == "pa"


def test_a_model_saved_without_a_version_keeps_the_first_analyser():
    old = make(options={"features.analyser": 1})
    step(old, lessons(), 5)
    options = {k: v for k, v in old.settings.options.items() if k != "features.analyser"}
    opened = Model.from_arrays(replace(old.settings, options=options), copy_of(old))
    assert opened.settings.options["features.analyser"] == 1
    assert answer(opened, "łódź") == answer(old, "łódź")
    assert score(opened, "lodz", "łódź") < 0.1


def test_a_batch_is_read_once_for_each_analyser(monkeypatch):
    read, calls = texts._read_texts, []

    def counted(*arguments):
        calls.append(arguments)
        return read(*arguments)

    monkeypatch.setattr(texts, "_read_texts", counted)
    batch = tokenise(EventBatch.of([Event(text="łódź", labels=["a"])]))
    for version in 1, 2, 1, 2:
        make(options={"features.analyser": version}).step(batch, 1)
    assert len(calls) == 2


BANNER = "Warning: this mail is from outside the firm. Check the sender before you follow a link."
FOOTER = (
    "This message is confidential and meant only for its addressee. If it is not you, delete it."
)


def gibberish(draw, words):
    return " ".join(
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 9))) for _ in range(words)
    )


def typo(text, draw):
    word = max(text.split(), key=len)
    at = draw.randrange(len(word))
    return text.replace(
        word, word[:at] + draw.choice(["", "e", word[at] + "n"]) + word[at + 1 :], 1
    )


NOISES = {
    "typo": lambda text, other, draw: typo(text, draw),
    "banner": lambda text, other, draw: f"{BANNER}\n{text}",
    "footer": lambda text, other, draw: f"{text}\n{FOOTER}",
    "greeting": lambda text, other, draw: (
        f"Good morning all, hope you are well.\n{text} Thanks a lot!"
    ),
    "quote below": lambda text, other, draw: f"{text}\n> {other()}\n> {other()}",
    "quote above": lambda text, other, draw: f"> {other()}\n  >> {other()}\n\n{text}",
    "ids": lambda text, other, draw: " ".join(
        [text, *(draw.randbytes(8).hex() for _ in range(50))]
    ),
}


def with_noise(events, noise):
    draw = random.Random(0)
    return [
        replace(event, text=NOISES[noise](event.text, lambda: draw.choice(events).text, draw))
        for event in events
    ]


def figures(model, events):
    """Return P@1, and the share of best labels that score 0.5 or more."""
    tops = [x[0] for x in ranked(model, [replace(event, labels=None) for event in events], 1)]
    right = [label in event.labels for (label, _), event in zip(tops, events, strict=True)]
    return np.mean(right), np.mean([score >= 0.5 for _, score in tops])


@pytest.fixture(scope="module")
def clinc():
    from streamxml.files.reading import read_file

    train, test = (
        [event for batch in read_file(data_path(f"clinc150/{name}.jsonl.xz")) for event in batch]
        for name in ("train", "test")
    )
    model = make(memory=128 * MIB)
    step(model, train, 5)
    return model, train, test[::5]


@pytest.mark.parametrize("noise", NOISES)
def test_noise_that_was_never_learned_costs_little(clinc, noise):
    model, _, test = clinc
    (clean, clean_sure), (noisy, sure) = (
        figures(model, test),
        figures(model, with_noise(test, noise)),
    )
    assert noisy > clean - 0.05
    assert sure > 0.9 * clean_sure


@pytest.mark.parametrize("every", [1, 3, 30])
def test_a_banner_that_is_learned_costs_little_with_it_or_without(clinc, every):
    reference, train, test = clinc
    mixed = list(train)
    mixed[::every] = with_noise(train[::every], "banner")
    model = make(memory=128 * MIB)
    step(model, mixed, 5)
    clean, _ = figures(reference, test)
    assert figures(model, with_noise(test, "banner"))[0] > clean - 0.04
    assert figures(model, test)[0] > clean - 0.04


@pytest.mark.parametrize("words", [1, 8, 50])
def test_gibberish_scores_low(clinc, words):
    draw = random.Random(0)
    events = [Event(text=gibberish(draw, words), labels=[]) for _ in range(300)]
    assert figures(clinc[0], events)[1] < 0.02


def test_noisy_texts_are_ranked_alike_learned_or_not_and_asking_changes_nothing(clinc):
    _, train, test = clinc
    model = make()
    step(model, train[:2000], 5)
    for noise in NOISES:
        for event in with_noise(test[::45], noise):
            before = copy_of(model)
            asked = ranked(model, [replace(event, labels=None)])
            assert differences(before, copy_of(model)) == []
            assert ranked(model, [event])[0][0][0] == asked[0][0][0]
