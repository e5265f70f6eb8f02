import numpy as np
import pytest
from numpy.testing import assert_allclose

import bptt
from bptt import SequenceTagger

QUICK = {"members": 1, "steps": 60, "hidden": 16, "random_state": 0}
SENTENCES = [s.split() for s in ("the walk ended", "they walk", "the talk started", "they talk")]
TAGS = [["DET", "NOUN", "VERB"], ["PRON", "VERB"]] * 2


@pytest.fixture(scope="module")
def model():
    return SequenceTagger(**QUICK).fit([*SENTENCES, []], [*TAGS, []])


def test_a_tag_depends_on_the_context_and_an_unseen_word_on_its_affixes(model):
    assert model.predict(["they walk", "the walk stopped"]) == [TAGS[1], TAGS[0]]


def test_empty_sentences_keep_their_place(model):
    assert model.predict([[], SENTENCES[1], []]) == [[], TAGS[1], []]
    assert model.predict([[]]) == [[]]
    assert [p.shape for p in model.predict_proba([SENTENCES[0], []])] == [(3, 4), (0, 4)]


def test_the_score_counts_steps(model):
    assert model.score(SENTENCES[:2], [TAGS[0], ["PRON", "NOUN"]]) == 4 / 5


def rises(length, seed):
    """A step's tag says whether the next value is higher, which only the reverse direction sees."""
    x = np.random.default_rng(seed).normal(size=(length, 1))
    return x, (np.diff(x[:, 0], append=0) > 0).astype(int)


def test_one_long_numeric_sequence_teaches_the_tags_and_they_keep_their_type(tmp_path):
    x, tags = rises(3000, 0)
    x[::50] = np.nan
    SequenceTagger(**QUICK).fit([x], [tags]).save(tmp_path / "m")
    model, (x, tags) = bptt.load(tmp_path / "m"), rises(500, 1)
    assert model.score(x[None], tags[None]) > 0.9
    assert type(model.predict([x])[0][0]) is int
    assert_allclose(model.predict_proba([x, x[:9]])[1], model.predict_proba([x[:9]])[0], atol=1e-5)


def test_a_warm_start_adds_words_and_tags():
    model = SequenceTagger(**QUICK, warm_start=True).fit(SENTENCES, TAGS)
    model.fit([["oh"]], [["INTJ"]])
    assert model.classes_.tolist() == ["DET", "INTJ", "NOUN", "PRON", "VERB"]
    assert model.predict(["oh"]) == [["INTJ"]]


def test_the_example_is_a_batch_for_its_network(model):
    network, batch, tokens, _ = model.example((SENTENCES, TAGS))
    assert network.loss(batch.x, batch.targets, lengths=batch.lengths) / 10 < 0.7
    assert "".join(tokens).split() == SENTENCES[0]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([["A"], ["B"]], "Sequence 0 has 2 steps, but 1 tags"),
        (["AB", "C"], "SequenceClassifier"),
        ([["A", "B"]], "2 cases, but y has 1"),
        ([["A", None], ["B"]], "missing"),
    ],
)
def test_bad_tags_are_named(tags, message):
    with pytest.raises(ValueError, match=message):
        SequenceTagger(**QUICK).fit([["a", "b"], ["c"]], tags)


def test_a_file_of_quoted_cells_is_unquoted_and_a_misspelt_tag_is_pointed_out(tmp_path):
    (tmp_path / "words.tsv").write_text('"a"\t"DET"\n"cat"\t"NOUN"\n\n"dog"\t"Noun"\n')
    with pytest.warns(UserWarning, match="Noun"):
        data = SequenceTagger().read([tmp_path / "words.tsv"])
    assert data.sequences == [["a", "cat"], ["dog"]]
