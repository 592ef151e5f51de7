"""SentencePiece vocabularies, against the library itself."""

import io

import numpy as np
import pytest
import sentencepiece

from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.data.writer import writing
from algorithmic_efficiency.errors import InputError

WORDS = ["the", "cat", "didn't", "sit,", "Straße", "größer", "on", "3.5", "mats."]
LINES = [" ".join(words) for words in np.random.RandomState(0).choice(WORDS, (200, 6))]


@pytest.mark.parametrize(("kind", "size"), [("unigram", 32), ("bpe", 45)])
def test_ids_and_text_are_the_librarys(kind, size, tmp_path):
    tokenizer = subwords.Tokenizer.train(LINES, size, kind)
    library = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
    texts = ["the  cat\tsat", "", "größer 猫"]
    ids, lengths = tokenizer.encode(texts)
    got = [part.tolist() for part in np.split(ids, lengths.cumsum()[:-1])]
    assert got == [[*library.encode(text), 2] for text in texts]

    with writing(tmp_path / "data", "test", {}) as output:
        tokenizer.save(output)
    detokenize = subwords.Detokenizer(Prepared(tmp_path / "data"))
    assert detokenize.size == size
    random = np.random.RandomState(0)
    awkward = [0, 1, 2, library.piece_to_id("▁")]
    for _ in range(2000):
        ids = random.choice(awkward * 10 + list(range(size)), random.randint(6))
        assert detokenize(ids) == library.decode(ids.tolist())


def test_unusable_vocabularies_are_named(tmp_path):
    with pytest.raises(InputError, match=r"5,000 pieces.*--vocab_size"):
        subwords.Tokenizer.train(LINES, 5000)
    other = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=other, vocab_size=30, eos_id=-1, minloglevel=2
    )
    for content, fault in [
        (b"<unk>\t0\n<s>\t0\n", "not a SentencePiece model"),
        (b"", "not a SentencePiece model"),
        (other.getvalue(), r"\(0, 1, -1\)"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(InputError, match=fault):
            subwords.Tokenizer.read(tmp_path / "model")
