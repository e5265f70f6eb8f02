import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import assert_close

import bptt
from bptt.data import streams, vocabulary
from bptt.jobs import text as text_job
from bptt.jobs.text_recipe import choose_recipe, choose_shape

LINE = "αβγ 白居易 🙂 the cat sat\n"


@pytest.fixture(scope="module")
def model():
    return bptt.LanguageModel(hidden=32, steps=200, rate=0.02, random_state=0).fit(LINE * 100)


def test_any_script_survives_training_saving_and_sampling(model, tmp_path):
    model.save(tmp_path / "model")
    for twin in (bptt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert twin.sample("αβ", 2 * len(LINE) - 2, temperature=0) == LINE * 2
        assert twin.loss(LINE) == model.loss(LINE)
        assert (twin.settings(), twin.history_) == (model.settings(), model.history_)


def test_sampling_options(model):
    greedy = model.sample("the", 40, temperature=0)
    for options in ({"temperature": 1e-8}, {"temperature": 1e-300}, {"temperature": 9, "top_k": 1}):
        assert model.sample("the", 40, **options) == greedy
    hot = [model.sample("", 200, temperature=9, seed=seed) for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]
    assert len(hot[0]) == 200
    assert set(hot[0]) == set(LINE)
    for options in ({"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"length": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            model.sample(**options)


@pytest.mark.parametrize("engine", ["cpu", "reference"])
def test_draws_follow_the_tempered_softmax_of_the_top_k(engine):
    z, engine = np.log([0.7, 1, 16, 4, 0.5], dtype="float32"), bptt.engines.get_engine(engine)
    uniforms = [0.0, *(np.arange(700) + 0.5) / 700, 1 - 1e-15]
    draws = [text_job.sampling.choose(engine, z.copy(), 2, 3, u) for u in uniforms]
    assert np.bincount(draws).tolist() == [0, 101, 400, 201]


def test_an_unseen_character_is_named_and_kept(model):
    with pytest.warns(UserWarning, match="'Ж'"):
        assert model.sample("Жthe", 3).startswith("Жthe")
    with pytest.warns(UserWarning, match="'Ж'"):
        assert model.evaluate("the Ж")["unknown"] == 1


def test_loss_scores_every_token_once_with_the_state_carried(model, monkeypatch):
    ids = model.vocabulary_.encode(text := "the cat 🙂\n" * 7).astype(int)
    x = np.append(model.vocabulary_.ids["\n"], ids[:-1])
    monkeypatch.setattr(text_job, "SCORED_AT_ONCE", 9)
    assert model.loss(text) == pytest.approx(model.network_.loss([x], [ids]) / len(ids), rel=1e-5)


@pytest.mark.parametrize("tied", [False, True])
def test_words(tied):
    options = {"hidden": 24, "layers": 2, "steps": 150, "rate": 0.03, "random_state": 0}
    model = bptt.LanguageModel("word", tied=tied, **options).fit([LINE * 60, LINE.strip()])
    assert model.sample(LINE + "αβγ", 8, temperature=0) == 2 * LINE + "αβγ 白居易"


@pytest.mark.parametrize("text", ["abcd", "no line end here", "aaaaaaaa"])
def test_a_tiny_text_trains_and_samples_with_no_prompt(text):
    model = bptt.LanguageModel(hidden=4, steps=3, batch=64).fit(text)
    assert set(model.sample(length=30)) <= set(text)


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ({}, "ab", "2 chars.*at least 4"),
        ({}, "", "0 chars"),
        ({}, b"bytes", "string"),
        ({"unit": "line"}, LINE, "'char' or 'word'"),
        ({"cell": "mamba"}, LINE, "'lstm'"),
        ({"hidden": 0}, LINE, "hidden"),
        ({"layers": 0}, LINE, "layers"),
        ({"steps": 0}, LINE, "steps"),
        ({"rate": -1}, LINE, "rate"),
        ({"dropout": 1}, LINE, "dropout"),
    ],
)
def test_bad_input_gets_a_clear_error(options, text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bptt.LanguageModel(**options).fit(text)


def test_held_out_text_does_not_reach_the_weights():
    pieces, blocks = streams.hold_out(text := LINE * 200, "char")
    changed = pieces[0] + "Ж" * len(blocks[0]) + pieces[1]
    options = {"hidden": 4, "steps": 9, "random_state": 0}
    first, second = (bptt.LanguageModel(**options).fit(t) for t in (text, changed))
    assert first.history_.validation != second.history_.validation
    assert_close(first.network_.state_dict(), second.network_.state_dict(), 0)


def test_warm_start_keeps_what_was_learned_and_adds_tokens(model):
    grown = pickle.loads(pickle.dumps(model))
    grown.warm_start, grown.steps, grown.rate = True, 2, 1e-4
    grown.fit("Жук " * 50)
    assert grown.vocabulary_.tokens[:-3] == model.vocabulary_.tokens
    assert grown.sample("αβ", len(LINE) - 2, temperature=0) == LINE


@given(st.integers(4, 99), st.integers(1, 9), st.integers(1, 9), st.integers(0, 50))
def test_each_row_continues_its_row_of_the_last_batch(tokens, rows, steps, update):
    batches = streams.Streams(np.arange(tokens), rows, steps)
    now, later = batches(update), batches(update + 1)
    np.testing.assert_array_equal(now.targets, (now.x + 1) % tokens)
    np.testing.assert_array_equal(later.x[:, 0], now.targets[:, -1])


@given(text=st.text(min_size=1), unit=st.sampled_from(["char", "word"]))
def test_encoding_loses_nothing_but_spacing_between_words(text, unit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "PIECE_CHARACTERS", 3)
        known = vocabulary.Vocabulary(unit).extended(vocabulary.count_tokens([text], unit))
        spelled = ""
        for token in known.encode(text):
            spelled += known.spell(token, spelled)
    assert spelled == text if unit == "char" else spelled.split() == text.split()


def test_defaults_grow_with_the_text():
    settings, chosen = bptt.LanguageModel().settings(), []
    for tokens in (2_000, 10**6, 3 * 10**8):
        shape = choose_shape(settings, tokens, 80)
        recipe = choose_recipe(settings, shape, tokens, 80)
        chosen.append([shape.hidden, recipe.steps * recipe.batch, -recipe.dropout])
    assert (np.diff(chosen, axis=0) > 0).all()


def test_a_short_run_on_shakespeare_beats_any_bigram_model(data):
    text = (data / "text/tinyshakespeare.txt").read_text()
    model = bptt.LanguageModel(hidden=96, steps=250, random_state=0).fit(text[:1_000_000])
    ids = model.vocabulary_.encode(test := text[-20_000:])
    pairs = np.zeros((len(model.vocabulary_),) * 2)
    np.add.at(pairs, (ids[:-1], ids[1:]), 1)
    bigram = -np.log(pairs[ids[:-1], ids[1:]] / pairs.sum(1)[ids[:-1]]).mean()
    assert model.loss(test) < bigram - 0.2
