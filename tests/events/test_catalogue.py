from collections import Counter

from streamxml.events.synthetic import Catalogue


def counts(events):
    return Counter(label for event in events for label in event.labels)


def test_the_stream_depends_on_the_seed_alone():
    pieces = Catalogue(seed=1, drift_at=1500)
    whole = Catalogue(seed=1, drift_at=1500).events(2500)
    assert pieces.events(7) + pieces.events(2493) == whole
    assert Catalogue(seed=2).events(7) != whole[:7]


def test_labels_have_a_long_tail():
    ranked = sorted(counts(Catalogue(labels=100_000).events(5000)).values())
    assert ranked[-1] > 100
    assert ranked[len(ranked) // 2] == 1


def test_every_label_has_a_name_of_its_own():
    assert len(counts(Catalogue(labels=2500, skew=0).events(20_000))) == 2500


def test_the_drift_brings_new_labels_and_new_favourites():
    catalogue = Catalogue(labels=100, drift_at=5000)
    before, after = counts(catalogue.events(5000)), counts(catalogue.events(5000))
    assert (len(before), len(after)) == (80, 100)
    assert before.most_common(1)[0][0] != after.most_common(1)[0][0]
