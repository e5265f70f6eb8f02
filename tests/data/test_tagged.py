import pytest

from bptt.data.tagged import read_tagged

WORDS = [["I", "do", "n't", ",", "no"], ["Go", "!"]]
TAGS = [["PRON", "AUX", "PART", "PUNCT", "INTJ"], ["VERB", "PUNCT"]]


def lines(form):
    return "\n".join(
        "".join(form.format(i, *pair) + "\n" for i, pair in enumerate(zip(w, t, strict=True), 1))
        for w, t in zip(WORDS, TAGS, strict=True)
    )


TREEBANK = "# text = I don't, no\n" + lines("{0}\t{1}\t_\t{2}" + "\t_" * 6).replace(
    "2\tdo", "1.1" + "\t_" * 9 + "\n2-3\tdon't" + "\t_" * 8 + "\n2\tdo"
)


@pytest.mark.parametrize(
    "text",
    [TREEBANK, lines("{1}\t{2}"), lines("{1} x {2}"), "word,tag\n" + lines('"{1}",{2}')],
)
def test_every_format_gives_the_same_words_and_tags(save, text):
    found = read_tagged(save(text, "words.txt"))
    assert (found.sequences, found.tags) == (WORDS, TAGS)


@pytest.mark.parametrize("on_every_row", [True, False])
def test_a_table_of_words_is_cut_by_its_sentence_column(save, on_every_row):
    rows = [
        f'{n + 1 if on_every_row or not i else ""},"{word}",x,{tag}\n'
        for n, pair in enumerate(zip(WORDS, TAGS, strict=True))
        for i, (word, tag) in enumerate(zip(*pair, strict=True))
    ]
    found = read_tagged(save("Sentence #,Word,POS,Tag\n" + "".join(rows)))
    assert (found.sequences, found.tags, found.ids) == (WORDS, TAGS, ["1", "2"])
    later = read_tagged(save("word,sentence #\nGo,7\n!,7\n"), layout=found.layout)
    assert (later.sequences, later.tags) == (WORDS[1:], None)
    assert read_tagged(save(TREEBANK), layout=found.layout).tags == TAGS


def test_labels_and_texts_are_not_taken_for_words_and_tags(save):
    with pytest.raises(ValueError, match="train classify"):
        read_tagged(save("".join(f"ham\tsee you at {hour}\n" for hour in range(9))))


@pytest.mark.parametrize("text", ["I don't, no\nGo!\n", lines("{1}")])
def test_plain_sentences_have_no_tags(save, text):
    found = read_tagged(save(text, "words.txt"), layout={"kind": "words"})
    assert (found.sequences, found.tags) == (WORDS, None)


def test_a_long_table_has_a_tag_for_each_step(save):
    found = read_tagged(save("id,t,x,state\na,1,.5,on\nb,0,2,on\na,0,1,off\n"))
    later = read_tagged(save("x,t,id\n3,0,c\n"), layout=found.layout)
    assert [sequence.tolist() for sequence in found.sequences] == [[[1], [0.5]], [[2]]]
    assert (found.tags, found.ids) == ([["off", "on"], ["on"]], ["a", "b"])
    assert (later.sequences[0].tolist(), later.tags) == ([[3]], None)


@pytest.mark.parametrize("text", ["a\tX\nb\nc\tX\n", "1" + "\t_" * 9 + "\n2\tb\n"])
def test_a_broken_line_is_named(save, text):
    with pytest.raises(ValueError, match="Row 2"):
        read_tagged(save(text, "words.txt"))


def test_the_real_treebank_loads_without_its_multi_word_lines(data):
    found = read_tagged(data / "tag" / "en_partut-ud-test.conllu")
    assert (len(found.sequences), sum(map(len, found.tags))) == (153, 3408)
