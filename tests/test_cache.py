import errno
import os
from pathlib import Path

import numpy as np
import pytest

from gcdbench.runtime.clock import Clock, charge
from gcdbench.storage import cache
from gcdbench.storage.files import fingerprint
from gcdbench.storage.row_cache import RowCache
from gcdbench.storage.tariff import Tariff


def fetch(keys, name="rows", kind="features", fail_at=None):
    """Returns the keys that had to be computed."""
    keys, computed = np.array(keys, np.uint64), []

    def compute(positions):
        if fail_at in keys[positions].tolist():
            raise KeyboardInterrupt
        computed.extend(keys[positions].tolist())
        return keys[positions, None].repeat(1000, 1).astype(np.float32)

    rows = Tariff(RowCache(kind, name, (1000,), np.float32)).fetch(
        keys, compute, piece_rows=2, description=""
    )
    assert (rows == keys[:, None]).all()
    return computed


def test_only_missing_rows_are_computed_and_each_once():
    assert fetch([5, 1, 5, 3]) == [5, 1, 3]
    assert fetch([3, 2, 1, 2]) == [2]
    assert fetch([1], name="other") == [1]


def test_rows_stored_by_another_after_opening_are_found():
    keys = np.array([1, 2, 3], np.uint64)
    opened_early = RowCache("features", "rows", (1000,), np.float32)
    assert opened_early.missing(keys).tolist() == [1, 2, 3]
    fetch(keys)
    assert (opened_early.fetch(keys, None, piece_rows=2, description="") == keys[:, None]).all()


def test_an_interrupted_fill_keeps_its_finished_pieces():
    with pytest.raises(KeyboardInterrupt):
        fetch(range(6), fail_at=4)
    assert fetch(range(6)) == [4, 5]


def only_piece():
    [piece] = cache.cache_root().rglob("*-*.gcdbench")
    return piece


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_a_cut_piece_is_computed_again():
    fetch([1, 2])
    only_piece().write_bytes(only_piece().read_bytes()[:-1])
    assert fetch([1, 2]) == [1, 2]
    assert fetch([1, 2]) == []


@pytest.mark.parametrize("at", [0, 8, 16, 23, 24, 4000, -1])
def test_a_piece_with_any_bit_changed_is_computed_again(at):
    fetch([1, 2])
    flip(only_piece(), at)
    assert fetch([1, 2]) == [1, 2]
    assert fetch([1, 2]) == []


def test_a_piece_damaged_between_two_reads_is_noticed():
    keys, rows = np.array([1], np.uint64), RowCache("features", "rows", (1,), np.uint64)
    for _ in range(3):
        assert rows.fetch(keys, lambda _: keys[:, None], piece_rows=1, description="") == 1
    rows._places[1][0].changed -= 1  # The file system's clock may not have ticked yet.
    flip(only_piece(), -1)
    assert rows.fetch(keys, lambda _: keys[:, None], piece_rows=1, description="") == 1


def test_a_piece_of_another_entry_is_not_read():
    fetch([1], name="other")
    stray = only_piece()
    (folder := RowCache("features", "rows", (1000,), np.float32).folder).mkdir()
    stray.rename(folder / stray.name)
    assert fetch([1]) == [1]


def test_past_the_budget_rows_are_recomputed_and_old_entries_evicted(monkeypatch):
    monkeypatch.setenv("GCDBENCH_CACHE_GB", "0.00002")
    fetch(range(10))
    assert sum(map(cache.size, cache.KINDS)) <= 20_000
    assert fetch(range(10)) == [4, 5, 6, 7, 8, 9]
    monkeypatch.setattr(cache, "_in_use", set())  # As in a later process.
    fetch([1, 2], name="bulky", kind="tokens")
    assert fetch([1, 2], name="bulky", kind="tokens") == [1, 2]  # Tokens never evict features.
    fetch([1, 2], name="newer")
    assert fetch([1, 2], name="newer") == []
    assert sum(map(cache.size, cache.KINDS)) <= 20_000


def test_nothing_is_stored_on_a_nearly_full_disk(monkeypatch):
    monkeypatch.setattr(cache, "KEEP_FREE", 10**18)
    assert fetch([1]) == fetch([1]) == [1]


def test_reused_rows_are_charged_once_to_the_run_that_did_not_compute_them():
    maker, borrower = Clock(), Clock()
    with maker.running():
        fetch([1, 2])
        fetch([1, 2])
    with borrower.running():
        fetch([1])
        half = borrower.reused_seconds
        fetch([1, 2])
    assert maker.reused_seconds == 0
    assert borrower.reused_seconds == 2 * half > 0


def users_files():
    """Old and large, in every kind's folder and inside an entry, some named much like ours."""
    names = [
        "mine.npz",
        "run/deep/a.npy",
        ".draft.partial",
        "0123456789abcdef.pt",
        "0123456789abcdef/0123456789abcdef-2.rows",
    ]
    paths = [cache.cache_root() / kind / name for kind in cache.KINDS for name in names]
    for path in (paths := [*paths, only_piece().with_name("notes.txt")]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(30_000))
        os.utime(path, (0, 0))
    return paths


def test_a_users_files_are_never_counted_evicted_or_cleared(cli, monkeypatch):
    monkeypatch.setenv("GCDBENCH_CACHE_GB", "0.00001")
    fetch([1, 2], name="old")
    theirs = users_files()
    monkeypatch.setattr(cache, "_in_use", set())
    monkeypatch.setattr(cache, "_last_scan", {})
    assert (fetch([1, 2]), fetch([1, 2])) == ([1, 2], [])
    assert cache.size("features") < 10_000
    assert cli("cache --clear", *cache.KINDS).status == 0
    assert sorted(p for p in cache.cache_root().rglob("*") if p.is_file()) == sorted(theirs)


def test_the_pieces_of_the_first_release_are_cleared_too(cli):
    keys = np.arange(2, dtype=np.uint64).tobytes()
    (entry := cache.cache_root() / "tokens" / fingerprint()).mkdir(parents=True)
    (entry / f"{fingerprint(keys)}-2.rows").write_bytes(bytes(8) + keys + bytes(99))
    cli("cache --clear")
    assert not entry.exists()


def test_downloads_are_cleared_only_when_named_and_only_as_we_left_them(cli):
    (download := cache.cache_root() / "downloads" / "data").mkdir(parents=True)
    for name in ("a/kept.txt", "b/c/edited.txt"):
        (download / name).parent.mkdir(parents=True)
        (download / name).write_text("ours")
    cache.own(download)
    (download / "b/c/edited.txt").write_text("now theirs")
    (download / "added.txt").touch()
    assert "downloads" in cli("cache --clear").out
    assert (download / "a/kept.txt").exists()
    cli("cache --clear downloads")
    assert {path.name for path in download.rglob("*")} == {"b", "c", "edited.txt", "added.txt"}


def test_clearing_a_read_only_disk_fails(cli, monkeypatch):
    def refuse(path, missing_ok):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    fetch([1])
    monkeypatch.setattr(Path, "unlink", refuse)
    outcome = cli("cache --clear")
    assert (outcome.status, "Read-only file system" in outcome.err) == (1, True)


@pytest.mark.parametrize("paid_before", [False, True])
def test_rows_made_from_cached_rows_cost_what_those_did(paid_before):
    key = np.array([1], np.uint64)

    def fetch_one(name, compute):
        with (clock := Clock()).running():
            if compute and paid_before:
                charge("tokens", 100.0)
            Tariff(RowCache("features", name, (1,), np.uint64)).fetch(
                key, compute, piece_rows=1, description=""
            )
        return clock.reused_seconds

    assert fetch_one("derived", lambda _: charge("tokens", 100.0) or key[:, None]) == 100
    assert fetch_one("derived", None) >= 100
