"""What is peculiar to compressed, label-selection and trellis, and to the shortlist."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamxml.events.event import Event
from streamxml.learners.trees import trellis
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from tests.model.helpers import step

pytestmark = pytest.mark.slow


def make(name, memory=64 << 20, **options):
    options = {f"{name}.{field}": value for field, value in options.items()}
    return Model(ModelSettings(name=name, memory=memory, options=options))


def stream(topics, labels_of=lambda topic: [f"l{topic}"], repeats=4, seed=0):
    """Return shuffled events, each with one feature that gives its topic away."""
    order = np.random.default_rng(seed).permutation(np.repeat(topics, repeats))
    return [Event(features={f"f{topic}": 1.0}, labels=labels_of(topic)) for topic in order]


def best(model, topics, k=1):
    names = step(model, [Event(features={f"f{topic}": 1.0}) for topic in topics], k).names()
    return [set(names[at : at + k]) for at in range(0, len(names), k)]


def accuracy(model, topics):
    return np.mean([top == {f"l{t}"} for t, top in zip(topics, best(model, topics), strict=True)])


def state_of(model):
    return model._pipeline.learners[0]._state


@pytest.mark.parametrize("labels", [500, 5000])
def test_a_short_shortlist_finds_rare_labels_through_their_features(labels):
    model = make("compressed", shortlist=32, length=64)
    step(model, stream(range(labels)), 1)
    assert accuracy(model, range(labels)) > 0.95
    # Every label that is scored is written here, and there are never more than this.
    assert 0 < np.flatnonzero(state_of(model).shortlist.scores).max() < 32


def test_frequent_labels_rise_to_the_front_of_the_shortlist():
    model = make("compressed", shortlist=32)
    step(model, stream(range(500)), 1)
    step(model, stream(["x", "y"], repeats=30), 1)
    assert best(model, ["unknown"], k=8)[0] >= {"lx", "ly"}


@pytest.mark.parametrize("name", ["compressed", "label-selection"])
def test_the_shortlist_keeps_its_books_through_evictions(name):
    model = make(name, memory=4 << 20, shortlist=64)
    step(model, stream(range(12_000), repeats=1), 1)
    assert model.evictions()["labels"] > 0
    shortlist = state_of(model).shortlist
    listed, known = shortlist.sizes[0]
    assert known == len(model.labels)
    assert shortlist.tallies["rank"][shortlist.frequent[0, :listed]].tolist() == [
        *range(1, listed + 1)
    ]
    mentioned = shortlist.companions["label"][shortlist.companions["count"] > 0]
    assert shortlist.tallies["recent"][mentioned].all()


def test_matching_pursuit_ranks_large_label_sets_that_correlation_confuses():
    def labels_of(topic):
        return [f"l{topic}.{n}" for n in range(10)]

    exact = {}
    for decoder in ("correlation", "omp"):
        model = make("compressed", decoder=decoder, length=160, sparsity=12, rate=1)
        step(model, stream(range(60), labels_of, repeats=12), 1)
        found = best(model, range(60), k=10)
        exact[decoder] = np.mean([top == set(labels_of(t)) for t, top in enumerate(found)])
    assert exact["correlation"] < 0.6 and exact["omp"] > 0.9


def test_a_renamed_label_keeps_its_code():
    model = make("compressed")
    step(model, stream(range(20)), 1)
    model.labels.move("l3", "three")
    step(model, [Event(features={"other": 1.0}, labels=["three"])], 1)
    assert best(model, [3]) == [{"three"}]


@pytest.mark.parametrize("name", ["compressed", "label-selection", "trellis"])
def test_without_proposals_it_still_scores_the_candidates(name):
    """Allowed labels are candidates from the start, and popularity cannot tell these apart."""
    options = {f"{name}.proposals": 0}
    model = Model(ModelSettings(memory=64 << 20, sources=(name, "popularity"), options=options))
    names, events = [f"l{topic}" for topic in range(20)], stream(range(20), repeats=50)
    step(model, [replace(event, allow=names) for event in events], 1)
    asked = [replace(event, labels=None, allow=names) for event in events[:100]]
    assert step(model, asked, 1).names() == [event.labels[0] for event in events[:100]]


def family(topic):
    return [f"l{topic}.{n}" for n in range(3)]


def test_landmarks_cover_every_family_and_rebuild_the_rest_of_it():
    """The first labels to come, and the most frequent, would cover only three of eight families."""
    model = make("label-selection", landmarks=8)
    step(model, stream(range(3), family, repeats=5), 1)
    step(model, stream([*range(8), *range(3)], family, repeats=150), 1)
    assert best(model, range(8), k=3) == [set(family(topic)) for topic in range(8)]


def test_landmarks_follow_a_drift():
    model = make("label-selection", landmarks=4)
    step(model, stream(range(4), repeats=50), 1)
    step(model, stream(range(4, 8), repeats=400), 1)
    assert accuracy(model, range(4, 8)) == 1


def edges_in_use(labels, width):
    model = make("trellis", width=width)
    step(model, stream(range(labels), repeats=1), 1)
    state = state_of(model)
    paths = state.labels["path"][:labels]
    assert len(set(paths) - {0}) == labels
    return len({edge for path in paths for edge in route(state, int(path))})


def route(state, path):
    return state.route[: trellis._trace(state, path)].tolist()


def test_edges_grow_like_log_l():
    few, some, many = (edges_in_use(labels, width=4) for labels in (64, 1024, 16_384))
    assert many - some == some - few == 2 * (4 * 4 + 4)


def test_list_viterbi_agrees_with_scoring_every_label():
    model = make("trellis", width=4)
    step(model, stream(range(300), repeats=6), 1)
    state = state_of(model)
    names = model.labels.names_of(np.arange(300, dtype=np.int32)).decode().split("\0")
    routes = [route(state, int(path)) for path in state.labels["path"][:300]]
    for topic in range(30):
        (found,) = best(model, [topic], k=5)
        logits = [state.edges[edges].sum() for edges in routes] + state.labels["bias"][:300]
        assert found == {names[label] for label in np.argsort(-logits)[:5]}


def test_a_wider_trellis_is_more_accurate():
    rng = np.random.default_rng(0)
    events = [
        Event(features={f"f{t}": 1.0 for t in topics}, labels=[f"l{t}" for t in topics])
        for topics in (rng.choice(150, 3, replace=False) for _ in range(3000))
    ]
    hits = {}
    for width in (2, 16):
        names = step(make("trellis", width=width), events, 1).names()
        hits[width] = np.mean([names[n] in events[n].labels for n in range(2000, 3000)])
    assert hits[16] > 0.9 and hits[16] > hits[2] + 0.2


def test_evicted_labels_give_their_paths_back():
    model = make("trellis", memory=4 << 20)
    step(model, stream(range(12_000), repeats=1), 1)
    state = state_of(model)
    assert model.evictions()["labels"] > 0
    paths = np.flatnonzero(state.owners)
    assert len(paths) == state.taken[0] == len(model.labels)
    assert (state.labels["path"][state.owners[paths] - 1] == paths).all()


def test_a_full_trellis_makes_way_for_new_labels(monkeypatch):
    monkeypatch.setattr(trellis, "_PATHS", 16)
    model = make("trellis", width=4)
    step(model, stream(range(100), repeats=1), 1)
    assert model.evictions()["weights"] == 100 - (4 + 16)
    step(model, stream(["late"], repeats=10), 1)
    assert best(model, ["late"]) == [{"llate"}]
