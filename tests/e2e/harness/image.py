"""Container images, made with no builder and no registry."""

import hashlib
import io
import json
import shutil
import tarfile

from harness.process import ROOT, TOOLS, run

BUSYBOX = ROOT / ".tools/debian/busybox-static/bin/busybox"


def tar_of(folder):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for entry in sorted(folder.iterdir()):
            archive.add(entry, entry.name)
    return stream.getvalue()


def write_image(path, name, folders, entrypoint):
    """Writes an archive in the format of `docker save`, with one layer for each folder."""
    layers = {f"layer{index}.tar": tar_of(folder) for index, folder in enumerate(folders)}
    config = {
        "architecture": run(["dpkg", "--print-architecture"]).stdout.strip(),
        "os": "linux",
        "config": {"Entrypoint": list(entrypoint), "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers.values()],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(layers)}]
    files = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode(), **layers}
    with tarfile.open(path, "w") as archive:
        for file, content in files.items():
            header = tarfile.TarInfo(file)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))


def add_libraries(folder, program):
    """Copies the loader and the shared libraries of a dynamically linked program into a root folder."""
    for word in run(["ldd", program]).stdout.split():
        if word.startswith("/"):
            (folder / word[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(word, folder / word[1:])


def add_busybox(folder):
    (folder / "bin").mkdir(parents=True)
    (folder / "tmp").mkdir()
    (folder / "tmp").chmod(0o1777)
    shutil.copy(BUSYBOX, folder / "bin")
    for applet in set(run([BUSYBOX, "--list"]).stdout.split()) - {"busybox"}:
        (folder / "bin" / applet).symlink_to("busybox")


def add_kubectl(folder):
    shutil.copy(TOOLS / "kubectl", folder / "bin")
    # conda-forge's kubectl needs the loader although ldd does not list it.
    add_libraries(folder, "/bin/true")
