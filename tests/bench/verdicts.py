"""Times real deletes of claims, refused and passing, as many callers of the API server see them."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.helm import Release
from harness.kube import ApiError, path_of
from harness.process import eventually

CALLERS = 50
CLAIM = "PersistentVolumeClaim"
NS = "claims"
SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def install_claims(helm, kube, folder):
    """A release with a claim for each caller."""
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "claims", "version": "1.0.0"}))
    for index in range(CALLERS):
        claim = {"apiVersion": "v1", "kind": CLAIM, "metadata": {"name": f"held-{index}"}, "spec": SPEC}
        (folder / f"templates/{index}.yaml").write_text(json.dumps(claim))
    release = Release(helm, kube, NS, "claims", folder)
    release.install("--create-namespace")
    return release


def burst(kube, prefix, refused):
    """Each caller deletes a claim of its own at the same moment. Returns the seconds that each waited."""
    together = threading.Barrier(CALLERS, timeout=60)

    def delete(index):
        with closing(kube.connect()) as connection:
            connection.connect()
            together.wait()
            began, refusal = time.perf_counter(), ""
            try:
                kube.send(connection, "DELETE", path_of(CLAIM, NS, f"{prefix}-{index}"))
            except ApiError as error:
                refusal = str(error)
            waited = time.perf_counter() - began
        assert "belay refused" in refusal if refused else not refusal, refusal or "a guarded claim was deleted"
        return waited

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(delete, range(CALLERS)))


def refused_deletes(kube, settle):
    settle()
    return burst(kube, "held", refused=True)


def passing_deletes(kube, settle):
    """Of claims that differ from the guarded ones only in that their marks are not Helm's."""
    held = kube.get(CLAIM, NS, "held-0")["metadata"]
    marks = {field: {f"x{key[1:]}": value for key, value in held[field].items()} for field in ("labels", "annotations")}
    for index in range(CALLERS):
        kube.create(CLAIM, NS, f"free-{index}", {"metadata": marks, "spec": SPEC})
    settle()
    times = burst(kube, "free", refused=False)
    eventually(lambda: len(kube.list(CLAIM, NS)) == CALLERS)
    return times
