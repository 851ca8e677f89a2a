"""Makes small images, from this machine's own programs."""
import functools
import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import read_events, write

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
TRIPLET = f"{platform.machine()}-linux-gnu"
PROGRAMS = ("sh", "cat", "ls", "env", "id")
OCI = "application/vnd.oci.image"


@functools.cache
def system_files(programs=PROGRAMS):
    """The programs and the libraries that they need, as paths below /usr."""
    paths = [shutil.which(name, path="/usr/bin:/bin") for name in programs]
    listing = subprocess.run(["ldd", *paths], capture_output=True, text=True, check=True).stdout
    return sorted({*paths, *re.findall(r"\s(/\S+) \(0x", listing)})


def make_root(folder, files=(), programs=PROGRAMS):
    """A root folder with /bin and /lib as links, and `files` as paths and their text."""
    for path in system_files(programs):
        copy = folder / "usr" / path.removeprefix("/usr").lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    for top in (folder / "usr").iterdir():
        (folder / top.name).symlink_to(f"usr/{top.name}")
    for path, text in dict(files).items():
        write(folder / path, text)
    return folder


class Link(str):
    kind = tarfile.SYMTYPE


class HardLink(str):
    kind = tarfile.LNKTYPE


class Fifo(str):
    kind = tarfile.FIFOTYPE


def make_tar(entries=(), root=None):
    """Each entry is a name with text, bytes, a Link, a HardLink, a Fifo, or None for a folder."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.PAX_FORMAT) as tar:
        if root:
            tar.add(root, ".")
        for name, content in entries.items() if isinstance(entries, dict) else entries:
            info, body = tarfile.TarInfo(name), b""
            info.mode, info.mtime = 0o755, 1_000_000_000
            if content is None:
                info.type = tarfile.DIRTYPE
            elif hasattr(content, "kind"):
                info.type, info.linkname = content.kind, content
            else:
                body = content.encode() if isinstance(content, str) else content
            info.size = len(body)
            tar.addfile(info, io.BytesIO(body))
    return data.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def make_config(tars, env=(), architecture=ARCHITECTURE):
    return json.dumps({"architecture": architecture, "os": "linux",
                       "config": {"Env": list(env), "Entrypoint": ["/absent"], "User": "absent"},
                       "rootfs": {"type": "layers", "diff_ids": list(map(digest, tars))},
                       "history": [{"created_by": "printf \0"}]}).encode()


class Layout:
    """An OCI layout."""

    def __init__(self, folder):
        self.folder, self.tagged = folder, []
        write(folder / "oci-layout", '{"imageLayoutVersion": "1.0.0"}')
        (folder / "blobs/sha256").mkdir(parents=True)

    def path_of(self, descriptor):
        return self.folder / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, data):
        data = json.dumps(data).encode() if isinstance(data, dict) else data
        descriptor = {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}
        self.path_of(descriptor).write_bytes(data)
        return descriptor

    def image(self, tars, env=(), architecture=ARCHITECTURE, compress=None):
        compress = compress or functools.partial(gzip.compress, compresslevel=1)
        self.layers = [self.blob("layer.v1.tar+gzip", compress(tar)) for tar in tars]
        self.config = self.blob("config.v1+json", make_config(tars, env, architecture))
        manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json",
                    "config": self.config, "layers": self.layers}
        return {**self.blob("manifest.v1+json", manifest),
                "platform": {"os": "linux", "architecture": architecture}}

    def index(self, *images):
        return self.blob("index.v1+json", {"schemaVersion": 2, "manifests": images,
                                           "mediaType": f"{OCI}.index.v1+json"})

    def tag(self, name, descriptor):
        descriptor = {key: descriptor[key] for key in ("mediaType", "digest", "size")}
        self.tagged.append({**descriptor,
                            "annotations": {"org.opencontainers.image.ref.name": name}})
        write(self.folder / "index.json", json.dumps({"schemaVersion": 2,
                                                      "manifests": self.tagged}))
        return self.folder


def make_layout(folder, tars, **options):
    layout = Layout(folder)
    return layout.tag("latest", layout.image(tars, **options))


def job_of(rrun, *arguments, **options):
    """Runs one program, and gives its job."""
    events = Path(rrun.home, "job.jsonl")
    rrun("--json", events, *arguments, **options)
    [result] = read_events(events, "result")
    return result["job"]
