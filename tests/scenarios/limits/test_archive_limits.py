"""Images and drivers' packages that are small, and ask for much."""
import gzip
import hashlib
import json
import tarfile

import pytest
from stated import stated

from harness import write


def header(name, kind=tarfile.REGTYPE, size=0):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, size
    return info.tobuf(tarfile.GNU_FORMAT)


def pack(data):
    """Such pieces may be joined."""
    return gzip.compress(data, compresslevel=1)


def image_of(folder, layers, config=b"{}", tags=1):
    def blob(data):
        name = hashlib.sha256(data).hexdigest()
        write(folder / "image/blobs/sha256" / name, data)
        return {"digest": f"sha256:{name}"}
    blobs = {layer: blob(layer) for layer in set(layers)}
    manifest = blob(json.dumps({"config": blob(config),
                                "layers": [blobs[layer] for layer in layers]}).encode())
    write(folder / "image/index.json", json.dumps({"manifests": [
        {**manifest, "annotations": {"org.opencontainers.image.ref.name": f"v{number}"}}
        for number in range(tags)]}))
    return "image:v0"


@pytest.fixture
def refusal(capped, rrun):
    def run(option, value, **options):
        run = capped(option, value, "true", command=[], code=125, **options)
        assert not list(rrun.home.glob(".cache/rrun/unpacked-1/partial/*"))
        return run.err
    return run


# An image within the limits is read up to this layer.
DAMAGED = pack(b"no archive".ljust(1024))

BOUNDARIES = {
    "layers": ("Layers of an image", lambda folder, count: image_of(folder, [DAMAGED] * count),
               "it has over 1024 layers"),
    "tags": ("Images in one", lambda folder, count: image_of(folder, [DAMAGED], tags=count),
             "it lists over 10000 images"),
    "json": ("An image's index",
             lambda folder, size: image_of(folder, [DAMAGED], b"{}".ljust(size)),
             "is larger than 4 MiB"),
    "bytes": ("Unpacked bytes", lambda folder, size: image_of(
        folder, [header("small", size=1) + bytes(1536), header("large", size=size - 1)]),
        "it unpacks to over 256 GiB"),
}


@pytest.mark.parametrize("name", BOUNDARIES)
def test_an_images_limit_is_where_the_page_says(refusal, tmp_path, name):
    row, make_image, words = BOUNDARIES[name]
    assert "no tar archive" in refusal("--image", make_image(tmp_path, stated(row)))
    assert words in refusal("--image", make_image(tmp_path, stated(row) + 1))


def test_json_of_the_largest_size_fits_in_memory(refusal, tmp_path):
    config = b'{"a": [' + b"{}," * (stated("An image's index") // 3 - 4) + b"{}]}"
    assert "no tar archive" in refusal("--image", image_of(tmp_path, [DAMAGED], config))


@pytest.mark.unsanitized("it unpacks a gibibyte")
def test_entries_count_over_all_of_a_drivers_packages(refusal, tmp_path):
    most, thousand = stated("Entries of an image"), pack(header(".", tarfile.DIRTYPE) * 1000)
    write(tmp_path / "driver/a.tar.gz", thousand + pack(bytes(1024)))
    write(tmp_path / "driver/b.tar.gz", thousand * (most // 1000))
    assert f"b.tar.gz: it has over {most} entries" in refusal(
        "--driver", "driver", caps=["--cpu=20", f"--as={256 * 2 ** 20}"])


@pytest.mark.unsanitized("it holds an eighth of a gibibyte")
def test_long_paths_cannot_fill_the_memory(refusal, tmp_path):
    """A FIFO is left out, but its path is kept like any other."""
    most, folder = stated("The paths in one"), "/".join(["d" * 250] * 16)
    before, after = header(f"{folder}/NUMBER", tarfile.FIFOTYPE).split(b"NUMBER")
    layer = b"".join(pack(b"".join(before + b"%06d" % number + after
                                   for number in range(first, first + 200)))
                     for first in range(0, most // len(folder), 200))
    assert f"its paths take over {most >> 20} MiB" in refusal("--image",
                                                              image_of(tmp_path, [layer]))


def test_zeros_without_end_after_an_archive_are_not_read(refusal, tmp_path):
    write(tmp_path / "image.tar.gz", pack(header("a")) + pack(bytes(2 ** 24)) * 200)
    assert f"over {stated('What follows the last entry') >> 20} MiB follow" in refusal(
        "--image", "image.tar.gz")
