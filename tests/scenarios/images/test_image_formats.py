"""What --image takes, and what it refuses."""
import bz2
import gzip
import json
import lzma
import os
import subprocess
import tarfile

import pytest
from image_tools import (HardLink, Layout, Link, digest, make_config, make_layout, make_root,
                         make_tar)

from harness import SOURCE, wait_until, write

REGISTRY = SOURCE / "build/servers/usr/bin/docker-registry"


def refusal(rrun, agent, image):
    run = rrun(agent, "--image", image, "sh", "-c", "echo it ran", code=125)
    assert run.out == "" and f"--image {image}: " in run.err
    return run.err


def test_layers_are_applied_as_the_spec_says(rrun, agent, outside, base):
    long_name = "é" * 80 + "日本"
    lower = make_tar({"d/gone": "1", "d/kept": "lower ", "d/replaced": "1", "d/opaque/old": "1",
                      "d/opaque/sub/old": "1", "d/was-folder/old": "1", "d/was-file": "1",
                      "d/same": "1", "d/alias": Link("/d/opaque")})
    upper = make_tar([("d/.wh.gone", ""), ("./d/replaced", "upper "), ("d/opaque/sub/new", "1"),
                      ("d/opaque/.wh..wh..opq", ""), ("d/was-folder", "file "),
                      ("d/was-file", None), ("d/same", "same "), ("d/.wh.same", ""),
                      ("d/hard", HardLink("d/kept")), ("/d/alias/through", "link "),
                      (f"d/{long_name}", "named"), ("d/.wh.never-there", "")])
    image = make_layout(outside / "image", [base, lower, upper, make_tar()])
    script = (f"cd /d; cat kept replaced was-folder same hard opaque/through {long_name}; echo; "
              "ls -Ap . opaque opaque/sub")
    assert rrun(agent, "--image", image, "sh", "-c", script).out.split() == [
        "lower", "upper", "file", "same", "lower", "link", "named",
        ".:", "alias", "hard", "kept", "opaque/", "replaced", "same", "was-file/", "was-folder",
        long_name, "opaque:", "sub/", "through", "opaque/sub:", "new"]


def test_every_compression_is_read(rrun, agent, outside, base):
    ways = {"plain": bytes, "xz": lzma.compress, "bzip2": bz2.compress,
            "members": lambda tar: gzip.compress(tar[:700]) + gzip.compress(tar[700:])}
    layers = {make_tar({f"etc/{name}": f"{name} "}): way for name, way in ways.items()}
    image = make_layout(outside / "image", [base, *layers],
                        compress=lambda tar: layers.get(tar, bytes)(tar))
    assert rrun(agent, "--image", image, "sh", "-c", f"cd /etc; cat {' '.join(ways)}"
                ).out.split() == list(ways)


@pytest.mark.needs("skopeo")
def test_what_skopeo_writes(rrun, agent, outside, base):
    image = make_layout(outside / "image", [base, make_tar({"etc/which": "copied"})], env=["A=1"])
    for name, target in (("docker.tar:app:v1", ["docker-archive:docker.tar:example/app:v1"]),
                         ("oci.tar", ["oci-archive:oci.tar"]),
                         ("zstd:v1", ["--dest-compress-format", "zstd", "oci:zstd:v1"])):
        rrun.tool("skopeo", "copy", "-q", f"oci:{image}:latest", *target, cwd=outside)
        run = rrun(agent, "--home", outside / f"home{len(name)}", "--image", outside / name,
                   "sh", "-c", "cat /etc/which; echo $A")
        assert run.out == "copied1\n", name


def docker_save(tars, layers=None, **options):
    config = make_config(tars, **options)
    name = digest(config).removeprefix("sha256:") + ".json"
    paths = [f"{number}/layer.tar" for number in range(len(tars))]
    # Docker stores a layer that repeats as a link.
    stored = [Link(f"../{paths[tars.index(tar)]}") if tar in tars[:number] else tar
              for number, tar in enumerate(layers or tars)]
    return make_tar({name: config, **dict(zip(paths, stored)), "manifest.json": json.dumps(
        [{"Config": name, "RepoTags": ["app:v1"], "Layers": paths}])})


def test_an_archive_is_unpacked_once_and_again_when_it_changes(rrun, agent, outside, base):
    archive = outside / "app.tar.gz"
    for text in ("one", "other"):
        layer = make_tar({"etc/which": text})
        archive.write_bytes(gzip.compress(docker_save([base, layer, layer]), 1))
        calls = [rrun.start(agent, "-v", "--image", archive, "cat", "/etc/which") for _ in range(3)]
        runs = [call.finish(0) for call in calls]
        assert [run.out for run in runs] == [text] * 3
        assert sum("unpacking" in run.err for run in runs) == 1


def test_tags_and_indexes_choose_the_image(rrun, agent, outside, base):
    layout = Layout(outside / "image")

    def image(text, **options):
        return layout.image([base, make_tar({"etc/which": text})], **options)
    layout.tag("old", image("old"))
    layout.tag("both", layout.index(image("foreign", architecture="s390x"), image("native")))
    layout.tag("foreign", layout.index(image("foreign", architecture="s390x")))
    layout.tag("unlisted", image("foreign", architecture="ppc64le"))
    for tag, text in (("old", "old"), ("both", "native")):
        assert rrun(agent, "--image", f"{layout.folder}:{tag}", "cat", "/etc/which").out == text
    assert "it is for linux/s390x" in refusal(rrun, agent, f"{layout.folder}:foreign")
    assert "it is for linux/ppc64le" in refusal(rrun, agent, f"{layout.folder}:unlisted")
    assert "old, both, foreign" in refusal(rrun, agent, layout.folder)
    assert "no tag 'new'" in refusal(rrun, agent, f"{layout.folder}:new")


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing", "config", "index"])
def test_a_damaged_image_is_refused_and_leaves_nothing(rrun, agent, outside, damage):
    layout = Layout(outside / "image")
    layout.tag("latest", layout.image([make_tar({"file": os.urandom(9000)})]))
    path = (layout.folder / "index.json" if damage == "index" else
            layout.path_of(layout.config if damage == "config" else layout.layers[0]))
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] if damage in ("cut", "index") else
                     data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1:])
    if damage == "missing":
        path.unlink()
    said = refusal(rrun, agent, layout.folder)
    assert "damaged" in said and path.name in said
    assert not list(rrun.home.glob(".cache/rrun/unpacked-1/*/*/*"))


def test_a_damaged_archive_is_refused(rrun, agent, outside):
    layer = make_tar({"file": "right"})
    whole = docker_save([layer])
    for data in (whole[:3000], docker_save([layer], [make_tar({"file": "wrong"})]), b"text", b""):
        (outside / "app.tar").write_bytes(data)
        assert "damaged" in refusal(rrun, agent, outside / "app.tar")


def test_no_entry_writes_outside_the_image(rrun, agent, outside):
    mine = write(outside / "victim/mine", "mine").parent
    up = "../" * 12
    for number, entries in enumerate([
            {f"{up}{mine}/new": "x"}, {f"a/{up}{mine}/mine": "x"},
            {"link": Link(mine), "link/new": "x"}, {"link": Link(f"{up}{mine}"), "link/mine": "x"},
            {"hard": HardLink(f"{up}{mine}/mine")}, {"hard": HardLink(f"{mine}/mine")},
            {"link": Link(mine), "link/.wh.mine": ""},
            {"link": Link(mine), "link/.wh..wh..opq": ""}, {"a/.wh...": ""}]):
        said = refusal(rrun, agent, make_layout(outside / str(number), [make_tar(entries)]))
        assert f"'{list(entries)[-1]}' points outside it" in said
    (outside / "app.tar").write_bytes(make_tar({"index.json": Link(f"{up}{mine}/mine")}))
    assert "'index.json' points outside it" in refusal(rrun, agent, outside / "app.tar")
    # A link is replaced, and not written through.
    image = make_layout(outside / "over", [make_tar([("f", Link(mine / "mine")), ("f", "x")])])
    rrun(agent, "--image", image, "true", code=127)
    assert {path.name: path.read_text() for path in mine.iterdir()} == {"mine": "mine"}


def test_what_is_no_image_is_named(rrun, agent, outside, root):
    assert "docker://REF" in refusal(rrun, agent, "debian:12")
    assert "neither an OCI layout nor a root folder" in refusal(rrun, agent, rrun.cwd)
    assert "has no tags" in refusal(rrun, agent, f"{root}:v1")
    with tarfile.open(outside / "export.tar", "w") as tar:
        tar.add(root / "etc", "etc")
    assert "unpack it and name the folder" in refusal(rrun, agent, outside / "export.tar")
    foreign = make_root(outside / "foreign")
    with open(foreign / "bin/sh", "r+b") as program:
        program.seek(18)
        program.write(b"\x16\0")
    assert "another architecture" in refusal(rrun, agent, foreign)
    assert "skopeo, which is not in PATH" in rrun(
        agent, "--image", "docker://127.0.0.1:1/app", "/bin/sh", env={"PATH": outside},
        code=125).err


@pytest.mark.needs("skopeo", str(REGISTRY))
def test_an_image_from_a_registry(rrun, agent, outside, base):
    config = write(outside / "registry.yml", json.dumps({
        "version": "0.1", "http": {"addr": "127.0.0.1:0"}, "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(outside / "storage")}}}))
    with open(outside / "log", "w") as log:
        registry = rrun.start_tool(REGISTRY, "serve", config, stdout=log, stderr=subprocess.STDOUT)
    wait_until(lambda: "listening on" in (outside / "log").read_text(), "the registry")
    address = (outside / "log").read_text().split("listening on ")[1].split('"')[0]
    reference = f"docker://{address}/team/app:ci"

    def push(text):
        layout = Layout(outside / text)
        index = layout.index(layout.image([make_tar({"a": "b"})], architecture="s390x"),
                             layout.image([base, make_tar({"etc/which": text})]))
        rrun.tool("skopeo", "copy", "-q", "--all", "--dest-tls-verify=false",
                  f"oci:{layout.tag('ci', index)}:ci", reference)
        return index["digest"]

    def run(image):
        done = rrun(agent, "-v", "--image", image, "cat", "/etc/which")
        return done.out, "fetching" in done.err
    first = push("first")
    assert [run(reference), run(reference)] == [("first", True), ("first", False)]
    push("second")
    assert run(reference) == ("second", True)
    assert "manifest unknown" in refusal(rrun, agent, f"docker://{address}/team/app:absent")
    registry.close()
    assert run(f"docker://{address}/team/app@{first}") == ("first", False)
