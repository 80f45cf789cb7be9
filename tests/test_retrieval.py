import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.text import TextEncoder
from gcdbench.data.corpora import Corpus, open_corpus
from gcdbench.parts import captions
from gcdbench.plugin import GcdbenchError, Index, nearest_others, unit
from helpers import CPU, ON_PHOTOS

CLEAN = ['a "quoted" dog', "http://a.caption/that starts like an address", "un café, 猫"]


@pytest.mark.parametrize("queries", [3, 50])  # FAISS takes another path for many.
def test_search_is_exact_and_ties_go_to_the_lower_row(queries):
    vectors, probes = unit(torch.randn(30, 8)).repeat(3, 1), unit(torch.randn(queries, 8))
    expected = (probes[:, None] - vectors).square().sum(2).argsort(dim=1, stable=True)[:, :4]
    assert Index(vectors).search(probes, 4)[1].tolist() == expected.tolist()


def test_nearest_others_never_returns_the_point_itself():
    rows = nearest_others(torch.ones(5, 2), 2)
    assert rows.shape == (5, 2)
    assert not (rows == torch.arange(5)[:, None]).any()
    assert nearest_others(torch.randn(3, 2), 8).shape == (3, 2)


def test_retrieval_over_shards_equals_one_search(monkeypatch):
    monkeypatch.setattr(captions, "SHARD_CAPTIONS", 3)
    vectors, queries = unit(torch.randn(50, 8)), unit(torch.randn(20, 8))
    corpus = Corpus("numbers", lambda: map(str, range(50)))
    found = captions.retrieve(queries, corpus, lambda shard: vectors[list(map(int, shard))], 4)
    expected = (queries @ vectors.T).topk(4).indices
    assert found.texts == [list(map(str, row)) for row in expected.tolist()]
    assert torch.equal(found.vectors, vectors[expected])


def test_unpadded_encoding_equals_padded_and_is_cached(monkeypatch):
    import open_clip

    encoder, texts = TextEncoder(BACKBONES[TINY], CPU), [*CLEAN, "word " * 500]
    torch.testing.assert_close(
        encoder.encode(texts), unit(encoder.model(open_clip.tokenize(texts)))
    )
    first = encoder.cached(texts)
    monkeypatch.setattr(TextEncoder, "encode", None)
    assert torch.equal(encoder.cached(texts), first)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "\ufeff{0}\r\n\r\n  {1} \r\n{0}\r\n{2}"),
        ("cc3m.tsv", "{0}\thttp://x/1.jpg\n{1}\thttp://x/2.jpg\n\n{2}\thttps://x/3.jpg\n"),
        ("cc12m.tsv", "http://x/1.jpg\t{0}\nhttp://x/2.jpg\t{1}\nhttps://x/3.jpg\t{2}\n"),
        ("saved.tsv", '0\t"http://x/1"\t"a ""quoted"" dog"\n1\thttp://x/2\t{1}\n2\t\t"{2}"\n'),
        ("tabs.tsv", "{0}\thttp://x/1\n{1}\thttp://x/2\nun\tcafe\u0301, 猫\thttp://x/3\n"),
        ("broken.tsv", '"a\n""quoted""\ndog"\thttp://x/1\n{1}\thttp://x/2\n{2}\thttp://x/3\n'),
        ("broken2.tsv", 'http://x/1\t"a\n""quoted"" dog"\nhttp://x/2\t{1}\nhttp://x/3\t{2}\n'),
        ("headed.TSV", "url\tcaption\r\nhttp://x/1\t{0}\r\nhttp://x/2\t{1}\r\nhttp://x/3\t{2}\r\n"),
    ],
)
def test_text_corpora_are_cleaned(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.format(*CLEAN).encode())
    corpus = open_corpus(name)
    assert (list(corpus), len(corpus)) == (CLEAN, 3)
    assert corpus.fingerprint == Corpus("clean", lambda: iter(CLEAN)).fingerprint


def test_coco_json_and_parquet(tmp_path):
    (tmp_path / "coco.json").write_text(
        json.dumps({"annotations": [{"caption": c} for c in CLEAN]})
    )
    (tmp_path / "k.json").write_text(
        json.dumps({"images": [{"sentences": [{"raw": c} for c in CLEAN]}]})
    )
    pq.write_table(pa.table({"text": [*CLEAN, None], "id": range(4)}), tmp_path / "p.parquet")
    for name in ("coco.json", "k.json", "p.parquet:text"):
        assert list(open_corpus(name)) == CLEAN
    with pytest.raises(GcdbenchError, match="Choose from: text"):
        list(open_corpus("p.parquet"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("few.txt", b"one\none\ntwo\n", "2 distinct captions, fewer than the 4"),
        ("wide.txt", "a cat".encode("utf-16"), "not UTF-8"),
        ("other.json", b'{"a": 1}', "not a COCO caption file"),
        ("words.tsv", b"a\tb\n", "no column of addresses"),
        ("fake.parquet", b"text", "not a parquet file"),
    ],
)
def test_an_unusable_corpus_is_refused_before_any_work(cli, photos, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    outcome = cli(f"run --methods vlm-ncd {ON_PHOTOS} --captions {name}")
    assert outcome.status == 1
    assert cause in outcome.err
    assert not (tmp_path / "cache" / "features").exists()


def test_wordnet_needs_no_download_and_can_be_thinned():
    assert len(open_corpus("wordnet")) > 21_000
    assert len(list(open_corpus("wordnet", limit=100))) == 100


@pytest.mark.parametrize(
    ("name", "line"), [("c.txt", "{}\n"), ("c.tsv", "{}\thttp://x\n"), ("c.tsv", "http://x\t{}\n")]
)
def test_stray_quotes_swallow_no_caption(tmp_path, name, line):
    texts = ['"a dog', "a cat", 'a nail of 2"', '"a bird', "a fish"]
    (tmp_path / name).write_text("".join(map(line.format, texts)))
    assert list(open_corpus(name)) == texts


def test_half_an_emoji_becomes_text_that_can_be_saved(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"annotations": [{"caption": "a \ud83d"}]}))
    assert list(open_corpus("c.json")) == ["a ?"]
