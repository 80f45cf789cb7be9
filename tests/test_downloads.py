import hashlib
import io
import selectors
import shutil
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from gcdbench import GcdbenchError
from gcdbench.backbones import weights
from gcdbench.data import corpora, transfer
from gcdbench.data.catalogue import BENCHMARKS, load_dataset
from gcdbench.data.download import Archive
from gcdbench.data.unpacking import unpack
from gcdbench.storage import cache
from helpers import write_image
from test_named_data import write_cub


class Handler(BaseHTTPRequestHandler):
    """`/mirror.tgz` is always sound. The other addresses have the server's faults."""

    def do_GET(self):
        server, is_mirror = self.server, self.path == "/mirror.tgz"
        start = int(self.headers.get("Range", "=0-").partition("=")[2][:-1]) * server.ranges
        server.asked.append((self.path, start))
        content = server.sound if is_mirror else server.content
        status = 200 if is_mirror else (server.statuses or [server.status]).pop(0)
        self.send_response(206 if start and status == 200 else status)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[start : None if is_mirror else server.cut])

    def log_message(self, *arguments):
        pass


def use(monkeypatch, name="cub", **changes):
    source = replace(BENCHMARKS[name].source, **changes)
    monkeypatch.setitem(BENCHMARKS, name, replace(BENCHMARKS[name], source=source))


def add_mirror(monkeypatch, server):
    use(monkeypatch, mirrors=(server.url.replace("cub.tgz", "mirror.tgz"),))


def left_behind():
    return sorted(path.name for path in Path("cache/downloads").iterdir())


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small CUB on loopback, in place of the real one."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "PAUSE_SECONDS", (0, 0))
    monkeypatch.setattr(transfer, "BLOCK_BYTES", 1000)
    write_cub(tmp_path / "source")
    shutil.make_archive("cub", "gztar", "source")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.content, served.status, served.cut = (
            (tmp_path / "cub.tar.gz").read_bytes(),
            200,
            None,
        )
        served.sound, served.asked, served.statuses, served.ranges = served.content, [], [], True
        served.url = f"http://127.0.0.1:{served.server_port}/cub.tgz"
        archive = Archive(served.url, 1, f"md5:{hashlib.md5(served.content).hexdigest()}")
        monkeypatch.setitem(BENCHMARKS, "cub", replace(BENCHMARKS["cub"], source=archive))
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_a_data_set_is_downloaded_once(server):
    assert len(load_dataset("cub")) == 400
    server.status = 404
    assert len(load_dataset("cub")) == 400


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cut": 500}, "cut off"),
        ({"content": b"a login page"}, "checksum"),
        ({"status": 404}, "404"),
    ],
)
def test_a_failed_download_keeps_nothing_and_gives_the_way_out(cli, server, tmp_path, fault, cause):
    sound = {key: getattr(server, key) for key in fault}
    vars(server).update(fault)
    outcome = cli("split --dataset cub")
    assert outcome.status == 1
    assert all(text in outcome.err for text in (cause, server.url, "--data"))
    assert not list((tmp_path / "cache" / "downloads").iterdir())
    vars(server).update(sound)
    assert cli("split --dataset cub").status == 0


def test_a_download_that_cannot_start_names_its_address(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(GcdbenchError, match=f"Could not get {server.url}"):
        load_dataset("cub")


def test_the_archive_itself_serves_as_a_local_copy(server, tmp_path):
    server.status = 404
    assert len(load_dataset("cub", tmp_path / "cub.tar.gz")) == 400


def test_a_download_too_large_for_the_disk_is_refused(server):
    with pytest.raises(GcdbenchError, match="GB free"):
        Archive(server.url, 10**12, None).obtain(str)


def test_coco_captions_come_from_a_zip(server, tmp_path):
    (tmp_path / "coco").mkdir()
    (tmp_path / "coco" / "dataset_coco.json").write_text(
        '{"images": [{"sentences": [{"raw": "a cat"}]}]}'
    )
    shutil.make_archive("captions", "zip", "coco")
    server.content = (tmp_path / "captions.zip").read_bytes()
    assert list(corpora.Download(Archive(server.url, 1, None), 1).read()) == ["a cat"]


def test_unreachable_weights_fail_their_methods_and_no_others(cli, photos, tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(weights, "hf_hub_download", unreachable)
    outcome = cli("run --methods kmeans,ss-kmeans --dataset photos --backbone dino,random-tiny")
    assert outcome.status == 1
    assert "To download: dino weights" in outcome.err
    assert "huggingface.co/timm/vit_base_patch16_224.dino" in outcome.err
    assert len(list((tmp_path / "results").rglob("*.json"))) == 2


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_where_it_stopped(server, ranges):
    server.cut, server.ranges = 3000, ranges
    with pytest.raises(GcdbenchError, match="cut off"):
        load_dataset("cub")
    server.cut = None
    assert len(load_dataset("cub")) == 400
    assert server.asked[-1] == ("/cub.tgz", 3000 * ranges)
    assert left_behind() == ["cub"]
    cache.clear(["downloads"])
    assert left_behind() == []


def test_spoilt_bytes_of_an_earlier_try_are_fetched_again(server):
    server.cut, server.content = 3000, bytes(len(server.sound))
    with pytest.raises(GcdbenchError):
        load_dataset("cub")
    server.cut, server.content = None, server.sound
    assert len(load_dataset("cub")) == 400


def test_a_busy_server_is_asked_again(server):
    server.statuses = [503, 429]
    assert len(load_dataset("cub")) == 400


@pytest.mark.parametrize(
    "fault", [{"status": 404}, {"status": 500}, {"cut": 3000}, {"content": b"x"}]
)
def test_a_second_source_stands_in_for_a_broken_one(server, monkeypatch, fault):
    add_mirror(monkeypatch, server)
    vars(server).update(fault)
    assert len(load_dataset("cub")) == 400
    assert left_behind() == ["cub"]


@pytest.mark.parametrize(
    ("seconds_a_block", "last"),
    [((100, 0), "/mirror.tgz"), ((100, 50), "/mirror.tgz"), ((50, 100), "/cub.tgz")],
)
def test_of_slow_sources_the_quicker_is_used(server, monkeypatch, seconds_a_block, last):
    ticks = []

    def clock():
        ticks.append(seconds_a_block[server.asked[-1][0] == "/mirror.tgz"])
        return sum(ticks)

    add_mirror(monkeypatch, server)
    monkeypatch.setattr(transfer, "time", SimpleNamespace(monotonic=clock, sleep=lambda _: None))
    assert len(load_dataset("cub")) == 400
    assert server.asked[-1][0] == last


def test_two_runs_download_once(server):
    with ThreadPoolExecutor() as pool:
        assert list(map(len, pool.map(load_dataset, ["cub"] * 3))) == [400] * 3
    assert (len(server.asked), left_behind()) == (1, ["cub"])


def test_a_wrong_archive_leaves_nothing_and_blocks_nothing(tmp_path):
    (data := tmp_path / "source" / "data").mkdir(parents=True)
    (data / "images_variant_trainval.txt").write_text("".join(f"{n} v{n}\n" for n in range(100)))
    with pytest.raises(GcdbenchError, match=r"wrong archive\. 100 of 100 images are missing"):
        load_dataset("aircraft", Path(shutil.make_archive("annotations", "gztar", "source")))
    assert left_behind() == []
    shutil.copytree("source", BENCHMARKS["aircraft"].source.folder)
    for n in range(100):
        write_image(data / "images" / f"{n}.jpg")
    whole = Path(shutil.make_archive("whole", "gztar", "source"))
    assert len(load_dataset("aircraft", whole).keys) == 100


def test_a_folder_in_the_way_is_neither_used_nor_touched(server):
    (folder := BENCHMARKS["cub"].source.folder).mkdir(parents=True)
    (folder / "mine.txt").write_text("mine")
    assert len(load_dataset("cub")) == len(load_dataset("cub")) == 400
    assert len(server.asked) == 1
    cache.clear(["downloads"])
    assert list(folder.parent.rglob("*")) == [folder, folder / "mine.txt"]


def write_tar(name, kind=tarfile.REGTYPE, link=""):
    with tarfile.open("a.tar", "w") as tar:
        first, second = tarfile.TarInfo("a/file"), tarfile.TarInfo(name)
        first.size, second.type, second.linkname = 4, kind, link
        tar.addfile(first, io.BytesIO(b"text"))
        tar.addfile(second, io.BytesIO())
    return Path("a.tar")


def test_a_tar_is_unpacked_as_plain_files_without_pythons_filter(monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    unpack(write_tar("a/link", tarfile.SYMTYPE, "file"), Path("out"))
    assert (Path("out/a/link").read_text(), Path("out/a/link").is_symlink()) == ("text", False)


@pytest.mark.parametrize(
    "member", [("../escaped",), ("link", tarfile.SYMTYPE, ".."), ("link", tarfile.LNKTYPE, "../x")]
)
def test_a_tar_cannot_reach_outside_its_folder(member):
    with pytest.raises(OSError, match=r"outside its folder|none of its files"):
        unpack(write_tar(*member), Path("out"))
    assert not Path("escaped").exists()


def test_a_hub_timeout_that_means_for_ever_is_one_that_the_system_can_count(monkeypatch):
    def download(repository, filename, **_):
        with (
            selectors.DefaultSelector() as selector,
            socket.socket(type=socket.SOCK_DGRAM) as ready,
        ):
            selector.register(ready, selectors.EVENT_WRITE)
            selector.select(weights.constants.HF_HUB_ETAG_TIMEOUT)
        return filename

    monkeypatch.setattr(weights.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr(weights, "hf_hub_download", download)
    assert weights.fetch_from_hub("a/b", "c", "it").name == "c"
