"""TextGCD's captions and knowledge. Its training is in test_official_training.py."""

import json
from pathlib import Path

import pytest
import torch

import gcdbench
from gcdbench.backbones.text import tokenise, tokenise_whole_words
from gcdbench.data.corpora import open_corpus
from gcdbench_methods._textgcd_captions import as_attribute, as_tag, compose, mistyped
from helpers import ON_PHOTOS, built, first_batch, solved, tiny_job, total

LEXICON = [f"a photo of a kind {n}" for n in range(9)] + [f"thing which has {n}" for n in range(9)]


@pytest.mark.parametrize(
    ("line", "tag", "attribute"),
    [
        ("a photo of a wren", "a photo of a wren", ""),
        ("wren which has a bill: short", "", "wren which has a bill: short"),
        ("wren, jenny: a small bird", "a photo of a wren", "wren which is a small bird"),
        ("wren", "a photo of a wren", "wren"),
    ],
)
def test_a_lexicons_line_gives_a_tag_or_an_attribute(line, tag, attribute):
    assert (as_tag(line), as_attribute(line)) == (tag, attribute)


def test_a_caption_hedges_each_part_by_its_rank():
    caption = compose("A bird", ["a photo of a wren", "a photo of a jay"], ["it sings"])
    assert caption == "A bird, most likely wren, probably jay. Likely it sings."


def test_typing_errors_spare_short_words_and_the_ends_of_long_ones():
    caption = "an 0123456789 " * 2000
    words = mistyped(caption, 7, 0.1).split()
    changed = [word for word in words[1::2] if word != "0123456789"]
    assert set(words[::2]) == {"an"}
    assert 160 < len(changed) < 240
    assert {(word[0], len(word), word[-1]) for word in changed} == {
        ("0", n, "9") for n in (9, 10, 11)
    }
    assert mistyped(caption, 7, 0.1) == " ".join(words) != mistyped(caption, 8, 0.1)


def test_a_long_caption_is_cut_between_words():
    short, long = "Brewer's blackbird, red-eyed.", "one " * 74 + "kittiwake, x"
    assert torch.equal(tokenise_whole_words([short, long]), tokenise([short, "one " * 74]))


def test_the_text_tower_starts_as_the_frozen_encoder():
    method, texts = built(tiny_job("textgcd")), ["a gull", "a small brown bird that sings"]
    frozen = method.task._context.text_encoder.encode(texts)
    torch.testing.assert_close(torch.nn.functional.normalize(method.tower.embed(texts)), frozen)


@pytest.mark.parametrize("switch", [{"tags": 1}, {"attributes": 0}, {"co_teaching": False}])
def test_each_switch_changes_the_loss(switch):
    def loss(**settings):
        method, batch = first_batch("textgcd", epoch_number=20, **settings)
        return total(method.loss(batch)).item()

    assert loss(**switch) != pytest.approx(loss())


@pytest.mark.parametrize("vote", ["image", "text"])
def test_one_tower_can_vote_alone(vote):
    [solution] = solved(tiny_job("textgcd", vote=vote))
    method, answer = solution.method, solution.assignment
    features = dict(zip(["image", "text"], answer.features.chunk(2, dim=1), strict=True))[vote]
    assert torch.equal(answer.clusters, getattr(method, f"{vote}_classifier")(features).argmax(1))


def test_a_lexicon_names_the_run_and_serves_its_saved_model(cli, photos):
    Path("lexicon.csv").write_text("".join(f'"{line}"\r\n' for line in LEXICON), "utf-8-sig")
    assert (
        cli(f"run {ON_PHOTOS} --methods textgcd --captions lexicon.csv --set all.epochs=1").status
        == 0
    )
    [row] = json.loads(cli("table --format json").out)
    assert row["captions"] == "lexicon.csv (18)"
    assert "random-tiny for the paper's retriever" in row["notes"]
    [result] = gcdbench.load_results("results")
    assert len(gcdbench.load_model(result).predict(photos)) == 60


def test_a_csv_with_several_columns_is_refused():
    Path("table.csv").write_text("id,caption\n1,a gull\n")
    with pytest.raises(gcdbench.GcdbenchError, match="several columns"):
        len(open_corpus("table.csv"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--backbone dino", "needs a CLIP backbone"),
        ("--retriever dino", "has no text encoder"),
        ("--set textgcd.tags=0 --set textgcd.attributes=0", "`tags` or `attributes`"),
    ],
)
def test_what_cannot_work_is_refused_before_any_download(cli, photos, options, cause):
    assert cause in cli(f"run --dataset photos --methods textgcd {options}").err
