"""What --image takes, and what it refuses."""
import bz2
import gzip
import json
import lzma
import os
import subprocess
import tarfile
import time

import pytest
from image_tools import (ARCHITECTURE, Fifo, HardLink, Layout, Link, digest, make_config,
                         make_layout, make_root, make_tar)

from harness import SOURCE, linux, wait_until, write

REGISTRY = SOURCE / "build/servers/usr/bin/docker-registry"
MS_REMOUNT, MNT_DETACH = 32, 2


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


def test_what_umoci_and_gnu_tar_write(rrun, agent, outside, base):
    lower = make_tar({"d/to-file/old": "1", "d/to-link/old": "1", "d/target/old": "kept ",
                      "d/fifo": Fifo(), "d/same-fifo": HardLink("d/fifo")})
    upper = make_tar([("d/to-file", "file "), ("d/to-file/.wh.old", ""),
                      ("d/to-link", Link("target")), ("d/to-link/.wh.old", ""),
                      ("d/twice", "twice "), ("./d/twice", HardLink("d/twice"))])
    unpadded = make_tar({"d/inserted": "inserted"})[:512 + len("inserted")]
    image = make_layout(outside / "image", [base, lower, upper, unpadded])
    assert rrun(agent, "--image", image, "sh", "-c",
                "cd /d; cat to-file to-link/old twice inserted; echo; ls -A").out.split() == [
        "file", "kept", "twice", "inserted", "inserted", "target", "to-file", "to-link", "twice"]
    assert "damaged" in refusal(rrun, agent, make_layout(outside / "cut", [unpadded[:-1]]))


def test_folders_and_links_keep_their_times(rrun, agent, outside, base):
    image = make_layout(outside / "image", [
        base, make_tar({"d": None, "d/sub": None, "d/sub/old": "1", "d/link": Link("sub")}),
        make_tar({"d/sub/new": "1", "d/sub/.wh.old": ""})])
    listing = rrun(agent, "--image", image, "sh", "-c",
                   "ls -ld --time-style=+%s /d /d/link /d/sub /d/sub/new").out
    assert [line.split()[5] for line in listing.splitlines()] == ["1000000000"] * 4


def test_an_entry_whose_long_name_cannot_be_read_is_refused(rrun, agent, outside):
    layer = make_tar({"n" * 200: "1"}).replace(b"210 path=", b"211 path=")
    assert "malformed pax" in refusal(rrun, agent, make_layout(outside / "image", [layer]))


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
    rrun.tool("skopeo", "copy", "-q", f"oci:{image}:latest", "dir:plain", cwd=outside)
    assert "oci: in place of dir:" in refusal(rrun, agent, outside / "plain")


def docker_save(tars, layers=None, more=(), **options):
    config = make_config(tars, **options)
    name = digest(config).removeprefix("sha256:") + ".json"
    paths = [f"{number}/layer.tar" for number in range(len(tars))]
    # Docker stores a layer that repeats as a link.
    stored = [Link(f"../{paths[tars.index(tar)]}") if tar in tars[:number] else tar
              for number, tar in enumerate(layers or tars)]
    return make_tar({name: config, **dict(zip(paths, stored)), "manifest.json": json.dumps(
        [{"Config": name, "RepoTags": ["app:v1"], "Layers": paths}]), **dict(more)})


def test_an_archive_is_unpacked_once_and_again_when_it_changes(rrun, agent, outside, base):
    archive = outside / "app.tar.gz"
    for text in ("one", "other"):
        layer = make_tar({"etc/which": text})
        archive.write_bytes(gzip.compress(docker_save([base, layer, layer]), 1))
        calls = [rrun.start(agent, "-v", "--image", archive, "cat", "/etc/which") for _ in range(3)]
        runs = [call.finish(0) for call in calls]
        assert [run.out for run in runs] == [text] * 3
        assert sum("unpacking" in run.err for run in runs) == 1


def test_dockers_list_counts_where_its_index_is_empty(rrun, agent, outside, base):
    index = {"index.json": '{"schemaVersion": 2, "manifests": null}'}
    image = write(outside / "app.tar", docker_save([base], more=index))
    assert rrun(agent, "--image", image, "sh", "-c", "echo ran").out == "ran\n"


def test_the_least_recently_used_images_make_room(rrun, agent, outside, base):
    store, uses = rrun.home / ".cache/rrun/unpacked-1", {}

    def run(name):
        if name not in uses:
            make_layout(outside / name, [base, make_tar({"etc/which": name})])
        assert rrun(agent, "--image", outside / name, "cat", "/etc/which").out == name
        uses[name] = store / "uses" / unpacked()[name].name

    def unpacked():
        return {(root / "etc/which").read_text(): root for root in store.glob("roots/*")}

    def age(name, days):
        os.utime(uses[name], (0, time.time() - days * 86400))
    for name in ("stale", "held", "again", "oldest", "large", "newer"):
        run(name)
    size = int(rrun.tool("du", "-sB1", unpacked()["newer"]).out.split()[0])
    assert int(uses["newer"].read_text()) == pytest.approx(size, rel=0.05)
    holder = rrun.start(agent, "--image", outside / "held", "sh", "-c", "echo began; cat",
                        stdin=subprocess.PIPE)
    holder.expect("began")
    uses["large"].write_text(str(128 << 30))
    for days, name in enumerate(("newer", "large", "oldest", "again", "held"), 1):
        age(name, days)
    run("again")
    run("new")
    assert unpacked().keys() == {"stale", "held", "again", "newer", "new"}
    age("stale", 15)
    run("last")
    assert unpacked().keys() == {"held", "again", "newer", "new", "last"}
    assert len(list(store.glob("uses/*"))) == 5 and not list(store.glob("partial/*"))
    holder.finish(0)


@pytest.mark.root
def test_images_take_at_most_half_of_the_free_space(rrun, agent, outside, base):
    store = rrun.home / ".cache/rrun/unpacked-1"

    def kept_after(name):
        image = make_layout(outside / name, [base, make_tar({"etc/which": name})])
        assert rrun(agent, "--image", image, "cat", "/etc/which").out == name
        return "".join(sorted(path.read_text() for path in store.glob("roots/*/etc/which")))

    def leave_room_for(images):
        """Sizes the disk so that this many would fit if none were there."""
        options = f"size={filler.stat().st_size + int(images * image_bytes)}"
        linux.mount("tmpfs", store, flags=MS_REMOUNT, options=options)
    store.mkdir(parents=True)
    linux.mount_tmpfs(store, "size=256m")
    try:
        assert kept_after("a") == "a"
        [image_bytes] = [int(path.read_text()) for path in store.glob("uses/*")]
        filler = write(store / "filler", bytes(2 * image_bytes))
        leave_room_for(4.3)
        assert kept_after("b") == "ab"
        assert kept_after("c") == "bc"
        leave_room_for(3.7)
        assert kept_after("d") == "d"
        leave_room_for(1.5)
        assert kept_after("e") == "e"
    finally:
        linux.call("umount2", bytes(store), MNT_DETACH)


def test_only_an_image_for_every_processor_is_chosen(rrun, agent, outside, base):
    layout = Layout(outside / "image")

    def image(text, **platform):
        return {**layout.image([base, make_tar({"etc/which": text})]),
                "platform": {"os": "linux", "architecture": ARCHITECTURE, **platform}}
    absent = {"mediaType": image("any")["mediaType"], "digest": digest(b"absent"), "size": 6}
    others = [{**absent, "mediaType": "application/xml"},
              {**absent, "artifactType": "application/spdx+json"},
              {**absent, "annotations": {"io.containerd.manifest.subject": digest(b"")}}]
    layout.tagged += others
    layout.tag("latest", layout.index(*others, image("newest", variant="v9"), image("any"),
                                      image("second", variant="v1")))
    assert rrun(agent, "--image", layout.folder, "cat", "/etc/which").out == "any"


def test_what_cannot_be_unpacked_is_named_and_not_called_damaged(rrun, agent, outside):
    layout = Layout(outside / "image")
    layout.image([make_tar()])
    [layer], config = layout.layers, layout.config
    for number, (words, layer, config) in enumerate([
            ("application/x-chart", layer, {**config, "mediaType": "application/x-chart"}),
            ("application/spdx+json", {**layer, "mediaType": "application/spdx+json"}, config),
            ("encrypted", {**layer, "mediaType": layer["mediaType"] + "+encrypted"}, config),
            ("no SHA-256", {**layer, "digest": "sha512:" + "0" * 128}, config),
            ("type 'new'", layer, layout.blob("config.v1+json", {"rootfs": {"type": "new"}}))]):
        layout.tag(str(number),
                   layout.blob("manifest.v1+json", {"config": config, "layers": [layer]}))
        said = refusal(rrun, agent, f"{layout.folder}:{number}")
        assert words in said and "damaged" not in said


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
            {"lower/.wh.mine": ""}, {"lower/.wh..wh..opq": ""}, {"a/.wh...": ""}]):
        layers = [make_tar({"lower": Link(mine)}), make_tar(entries)]
        said = refusal(rrun, agent, make_layout(outside / str(number), layers))
        assert f"'{list(entries)[-1]}' points outside it" in said
    (outside / "app.tar").write_bytes(make_tar({"index.json": Link(f"{up}{mine}/mine")}))
    assert "'index.json' points outside it" in refusal(rrun, agent, outside / "app.tar")
    # A link is replaced, and not written through. Its own layer's whiteouts stop at it.
    image = make_layout(outside / "over", [make_tar([
        ("f", Link(mine / "mine")), ("f", "x"), ("d", Link(mine)), ("d/.wh.mine", ""),
        ("d/.wh..wh..opq", "")])])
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
    assert "has a colon" in rrun(agent, "--image", reference, "true", code=125,
                                 env={"XDG_CACHE_HOME": outside / "a:b"}).err
    registry.close()
    assert run(f"docker://{address}/team/app@{first}") == ("first", False)
