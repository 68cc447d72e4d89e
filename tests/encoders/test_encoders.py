"""Encoders by name, from repositories and from folders."""

import json
import random
import sys
import uuid

import huggingface_hub
import numpy as np
import pytest
from tokenizers import Tokenizer

from streamxml.encoders import loading
from streamxml.encoders.encoder import load_encoder
from streamxml.encoders.sources import Source
from streamxml.encoders.transformer import Network
from streamxml.encoders.wording import own_words, spoken
from streamxml.errors import SettingsError
from streamxml.events.event import Event, EventBatch
from tests.encoders.helpers import WIDTH, cosine, numbers, pretrained, tiny_table

pytestmark = pytest.mark.slow

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PARAPHRASES = [
    ("my loaf did not rise", "the bread dough stayed flat"),
    ("book a flight to Paris", "I need a plane ticket for France"),
    ("is it going to rain", "what is the weather forecast"),
    ("my card was declined", "the bank refused the payment"),
]


@pytest.fixture(scope="module", params=["minilm", "static"])
def encoder(request):
    return pretrained(request.param)


def assert_pairs_are_nearest(encoder, pairs):
    for text, partner in pairs:
        others = [other for _, other in pairs]
        assert max(others, key=lambda other: cosine(encoder, text, other)) == partner


def test_paraphrases_are_nearest(encoder):
    assert_pairs_are_nearest(encoder, PARAPHRASES)


def test_a_name_is_read_as_words_in_the_same_space(encoder):
    names = ["card_declined", "card-declined", "cardDeclined"]
    assert {encoder.encode_name(name) for name in names} == {encoder.encode("card declined")}


def test_a_vector_has_unit_length_and_does_not_depend_on_its_batch(encoder):
    texts = [*(text for pair in PARAPHRASES for text in pair), "word " * 100_000, "é\0[SEP]"]
    together = encoder.fill(EventBatch.of(Event(text=text) for text in texts)).vector
    assert together == [encoder.encode(text) for text in texts]
    assert [np.linalg.norm(numbers(x)) for x in together] == pytest.approx([1] * len(texts))


def test_only_what_is_missing_is_filled(encoder):
    given = bytes(range(4)) * encoder.width
    events = [
        Event(text="bread", vector=given, labels=["a", "b"], label_vectors={"a": given}),
        Event(id=1, labels=["b"]),
        Event(text=" \n"),
        Event(features={"size": 1.0}),
    ]
    filled = encoder.fill(EventBatch.of(events))
    name = encoder.encode("b")
    assert filled.vector == [given, None, None, None]
    assert filled.label_vectors == [{"a": given, "b": name}, {"b": name}, None, None]


def test_quoted_lines_and_ids_are_not_encoded_unless_they_are_all():
    draw = random.Random(0)
    ids = [draw.randbytes(size).hex() for size in (8, 16, 32)] + ["a1B22cd3e", uuid.UUID(int=7)]
    assert own_words("\n".join(["> asked", "the XR200 jams", " >> more", *map(str, ids)])) == (
        "the XR200 jams"
    )
    assert own_words("> only a quote") == "> only a quote"
    assert own_words(ids[0]) == ids[0]
    assert spoken("--") == "--"


def test_a_multilingual_repository_puts_translations_together():
    translations = [
        ("my bread did not rise", "mein Brot ist nicht aufgegangen"),
        ("book a flight", "预订航班"),
        ("is it going to rain", "пойдёт ли дождь"),
        ("my card was declined", "تم رفض بطاقتي"),
    ]
    assert_pairs_are_nearest(pretrained(MULTILINGUAL), translations)


def transformer_folder(folder, model="onnx/model_quantized.onnx", **configs):
    """Link MiniLM's files into a folder, beside configurations named like `modules`."""
    pretrained("minilm")
    source = Source(loading.MINILM)
    (folder / "pooling").mkdir(parents=True)
    for name, file in ("model.onnx", model), ("tokenizer.json",) * 2, ("config.json",) * 2:
        (folder / name).symlink_to(source.require(file))
    for name, content in configs.items():
        path = "pooling/config" if name == "pooling" else name
        (folder / f"{path}.json").write_text(json.dumps(content))
    return str(folder)


def test_weights_without_onnx_give_what_the_exported_network_gives(tmp_path):
    built = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    exported = load_encoder(transformer_folder(tmp_path, "onnx/model.onnx"))
    for text, _ in PARAPHRASES:
        assert numbers(built.encode(text)) == pytest.approx(
            numbers(exported.encode(text)), abs=1e-5
        )


POOLING = [{"type": "sentence_transformers.models.Pooling", "path": "pooling"}]


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_max_tokens": True}, lambda x: x.max(axis=0)),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
    ],
)
def test_a_folder_has_its_own_pooling_prefix_and_length(tmp_path, pooling, pool):
    folder = transformer_folder(
        tmp_path,
        modules=POOLING,
        pooling=pooling,
        sentence_bert_config={"max_seq_length": 6},
        config_sentence_transformers={"prompts": {"query": "query: ", "passage": "passage: "}},
    )
    tokenizer = Tokenizer.from_file(tmp_path / "tokenizer.json").compile()
    ids = tokenizer.encode("query: flat bread", padding=None).ids
    expected = pool(Network(tmp_path / "model.onnx")(np.array([ids]))[0])
    found = numbers(load_encoder(folder).encode("flat bread and words past the limit"))
    assert found == pytest.approx(expected / np.linalg.norm(expected))


def test_the_digest_is_of_content_and_not_of_place(tmp_path):
    same = [load_encoder(tiny_table(tmp_path / name)).digest for name in "ab"]
    others = [
        tiny_table(tmp_path / "a", seed=1),
        transformer_folder(tmp_path / "plain"),
        transformer_folder(tmp_path / "cls", modules=POOLING, pooling={"pooling_mode": "cls"}),
        transformer_folder(
            tmp_path / "prefixed", config_sentence_transformers={"prompts": {"query": "q: "}}
        ),
    ]
    assert same[0] == same[1]
    assert len({same[0], *(load_encoder(folder).digest for folder in others)}) == 5


def test_a_table_may_share_and_weigh_its_rows_and_ignores_unknown_tokens(tmp_path):
    tensors = {
        "embeddings": np.eye(WIDTH, dtype=np.float16)[:3],
        "mapping": np.array([0, *np.repeat(range(3), 3)]),
        "weights": np.arange(10.0),
    }
    encoder = load_encoder(tiny_table(tmp_path, **tensors))
    assert numbers(encoder.encode("dough fish unheard"))[:3] == pytest.approx([0.6, 0.8, 0])
    assert encoder.encode("unheard") is None


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "damaged", "cannot be loaded"),
        ("config.json", '{"model_type": "t5"}', "must be exported to onnx/model.onnx"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(tmp_path, file, content, cause):
    folder = tiny_table(tmp_path)
    (tmp_path / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(SettingsError, match=cause):
        load_encoder(folder)


def test_a_module_that_would_be_left_out_is_refused(tmp_path):
    dense = [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]
    with pytest.raises(SettingsError, match="Dense module is not supported"):
        load_encoder(transformer_folder(tmp_path, modules=dense))


def test_a_mistyped_folder_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"a folder or a Hugging Face repository, and .*absent"):
        load_encoder(str(tmp_path / "absent"))


def test_offline_a_cached_encoder_loads_and_another_says_why_not(tmp_path, monkeypatch):
    names = "minilm", "sentence-transformers/all-MiniLM-L6-v2"
    cached = [pretrained(name) for name in names]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert list(map(load_encoder, names)) == cached
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(SettingsError, match=r"is not in .* and cannot be downloaded"):
        load_encoder("minilm")


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "streamxml.encoders.loading")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(SettingsError, match=r"needs tokenizers: .* `encoders` extra"):
        load_encoder("minilm")
