import numpy as np
import pytest
from scipy.optimize import nnls

from streamxml.errors import SettingsError
from streamxml.learners.embedding.compressed.codes import expand, label_codes
from streamxml.learners.embedding.compressed.decoders import DECODERS, decode

SPARSE_DECODERS = [name for name in DECODERS if name != "correlation"]


def codes_of(count, length, seed=0):
    return label_codes([f"label {n}" for n in range(count)], length, seed)


def test_a_code_depends_on_the_name_and_the_seed_alone():
    codes = label_codes(["a", "b", "c"], 64)
    assert (label_codes(["c", "a"], 64) == codes[[2, 0]]).all()
    assert (label_codes(["a", "b", "c"], 64, seed=1) != codes).all()


def test_codes_have_unit_length_and_overlap_like_random_ones():
    rows = expand(codes_of(500, 256))
    gram = rows @ rows.T
    assert np.diag(gram) == pytest.approx(1)
    assert gram[np.triu_indices(500, 1)].std() == pytest.approx(256**-0.5, rel=0.02)


def test_correlation_is_the_product_with_the_codes():
    codes, vector = codes_of(300, 96), np.random.default_rng(0).normal(size=96)
    assert decode(vector, codes, "correlation") == pytest.approx(expand(codes) @ vector, abs=1e-5)


@pytest.mark.parametrize("decoder", SPARSE_DECODERS)
@pytest.mark.parametrize("k", [1, 4, 10])
def test_a_sparse_vector_is_recovered_exactly(decoder, k):
    rng, codes = np.random.default_rng(k), codes_of(2000, 256)
    rows = expand(codes)
    for _ in range(20):
        sparse = np.zeros(2000)
        sparse[rng.choice(2000, k, replace=False)] = rng.uniform(0.1, 1, k)
        assert np.abs(decode(sparse @ rows, codes, decoder, sparsity=10) - sparse).max() < 1e-3


@pytest.mark.parametrize("decoder", SPARSE_DECODERS)
def test_labels_stand_out_of_noise_that_defeats_correlation(decoder):
    rng, codes = np.random.default_rng(0), codes_of(2000, 192)
    found = dict.fromkeys((decoder, "correlation"), 0)
    for _ in range(30):
        truth = rng.choice(2000, 12, replace=False)
        vector = expand(codes[truth]).sum(axis=0) + rng.normal(0, 0.03, 192)
        for name in found:
            found[name] += set(np.argsort(-decode(vector, codes, name, 12))[:12]) == set(truth)
    assert found["correlation"] <= 15 and found[decoder] >= 25


@pytest.mark.parametrize("decoder", ["foba", "lasso"])
def test_a_wrong_first_choice_is_taken_back(decoder):
    """The decoy is the majority of three codes, so it matches their sum better than they do."""
    codes = codes_of(4, 128)
    a, b, c = codes[:3]
    codes[3] = a & b | a & c | b & c
    vector = expand(codes[:3]).sum(axis=0)
    assert decode(vector, codes, "correlation").argmax() == 3
    assert decode(vector, codes, decoder, sparsity=3) == pytest.approx([1, 1, 1, 0], abs=1e-3)


def test_the_lasso_path_ends_at_non_negative_least_squares():
    codes, vector = codes_of(20, 32), np.random.default_rng(1).normal(size=32)
    amounts, _ = nnls(expand(codes).T, vector)
    assert np.maximum(decode(vector, codes, "lasso"), 0) == pytest.approx(amounts, abs=1e-3)


def needed_length(labels, k, trials=20):
    """Return the shortest code with which OMP finds nine in ten label sets."""
    rng, longest = np.random.default_rng(0), codes_of(labels, 1024)
    for words in range(1, 33):
        codes, misses = longest[:, :words].copy(), 0
        for _ in range(trials):
            truth = rng.choice(labels, k, replace=False)
            scores = decode(expand(codes[truth]).sum(axis=0), codes, "omp", k)
            misses += set(np.flatnonzero(scores > 0.5)) != set(truth)
            if misses > trials // 10:
                break
        else:
            return 32 * words
    return np.inf


def test_the_needed_length_grows_like_k_log_l():
    needed = {(n, k): needed_length(n, k) for n in (200, 2000, 20_000) for k in (4, 8, 16)}
    ratios = [length / (k * np.log(n)) for (n, k), length in needed.items()]
    assert min(ratios) > 1 and max(ratios) < 2.5
    assert needed[200, 16] < needed[20_000, 16] > 2 * needed[20_000, 4]


@pytest.mark.parametrize("decoder", DECODERS)
def test_degenerate_problems_have_finite_answers(decoder):
    codes, vector = codes_of(200, 32), np.random.default_rng(0).normal(size=32)
    assert len(decode(vector, codes[:0], decoder)) == 0
    assert not decode(np.zeros(32), codes, decoder).any()
    assert np.isfinite(decode(vector, codes[[0, 0, 1, 1]], decoder)).all()
    assert np.isfinite(decode(vector, codes, decoder, sparsity=64)).all()


def test_bad_arguments_are_named():
    with pytest.raises(SettingsError, match="length is 100"):
        label_codes(["a"], 100)
    with pytest.raises(SettingsError, match="decoder is 'best'"):
        decode(np.zeros(32), codes_of(2, 32), "best")
    with pytest.raises(SettingsError, match="sparsity is 0"):
        decode(np.zeros(32), codes_of(2, 32), sparsity=0)
    with pytest.raises(ValueError, match="length 32"):
        decode(np.zeros(64), codes_of(2, 32))
