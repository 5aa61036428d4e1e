"""A kubelet and a storage driver for one namespace of a cluster that has neither, so that its controllers get on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from harness.kube import ApiError, path_of

DRIVER = "example.com"


def run_pods(send, ns):
    """A Pod that is meant to end succeeds, and any other is ready."""
    for pod in send("GET", path_of("Pod", ns), fieldSelector="status.phase=Pending")["items"]:
        now = pod["metadata"]["creationTimestamp"]
        if pod["spec"]["restartPolicy"] == "Always":
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
            status = {"phase": "Running", "conditions": [ready]}
        else:
            ended = {"state": {"terminated": {"exitCode": 0, "startedAt": now, "finishedAt": now}}, "imageID": ""}
            containers = [{"name": each["name"], "image": each["image"], **ended} for each in pod["spec"]["containers"]]
            status = {"phase": "Succeeded", "containerStatuses": containers}
        send("PATCH", path_of("Pod", ns, pod["metadata"]["name"] + "/status"), {"status": {**status, "startTime": now}})


def provision(send, ns):
    """Each claim gets a volume, which is deleted once it is released."""
    volumes = send("GET", path_of("PersistentVolume"), labelSelector=f"{DRIVER}/namespace={ns}")["items"]
    for volume in volumes:
        erasable = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        if erasable and volume["status"]["phase"] == "Released":
            send("DELETE", path_of("PersistentVolume", None, volume["metadata"]["name"]))
    served = {volume["spec"]["claimRef"]["uid"] for volume in volumes}
    for claim in send("GET", path_of("PersistentVolumeClaim", ns))["items"]:
        uid, wanted = claim["metadata"]["uid"], claim["spec"]
        if uid in served or "volumeName" in wanted:
            continue
        metadata = {
            "name": f"pvc-{uid}",
            "labels": {f"{DRIVER}/namespace": ns},
            "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
        }
        spec = {
            **{field: wanted[field] for field in ("accessModes", "storageClassName", "volumeMode") if field in wanted},
            "capacity": wanted["resources"]["requests"],
            "claimRef": {"namespace": ns, "name": claim["metadata"]["name"], "uid": uid},
            "csi": {"driver": DRIVER, "volumeHandle": uid},
            "persistentVolumeReclaimPolicy": "Delete",
        }
        send("POST", path_of("PersistentVolume"), {"metadata": metadata, "spec": spec})


@contextmanager
def stand_ins(kube, ns):
    """Both work until the block ends. What stopped them earlier is raised then."""
    done = threading.Event()

    def work():
        with closing(kube.connect()) as connection:

            def send(*request, **query):
                return kube.send(connection, *request, **query)

            while not done.wait(0.2):
                try:
                    provision(send, ns)
                    run_pods(send, ns)
                except ApiError as error:
                    # The object went, or changed, since it was listed.
                    if error.code not in (404, 409):
                        raise

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            yield
        finally:
            done.set()
            worker.result()
