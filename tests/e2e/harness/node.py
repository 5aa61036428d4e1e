"""A second cluster, with one real node: hook Jobs and operators run on it.

One line moves a test module there. `cluster`, `kube`, `ns`, `helm`, `release`, `belay` and the agent's fixtures follow:

    pytestmark = pytest.mark.on_node

Such a module skips, with the reason, on a host that cannot run the node. It may also use the `node` fixture:

    def test_something(node, tmp_path):
        node.load_image("localhost/operator:test", tmp_path / "files", "/bin/sh", "/operator.sh")
        with node.away():
            ...  # The cluster has no Node, and no container runs.
        node.logs(ns, "job/cleanup")

Pods use IMAGE, localhost/busybox:test, which holds busybox and kubectl. Any other image that is not loaded fails to
pull, and the tag `latest` always pulls. Services work, by address: there is no DNS. Process 1 of a container ignores
SIGTERM unless it traps it, so give pods a short terminationGracePeriodSeconds. Pods of earlier tests keep running
until something deletes them.

The node has a network namespace with no route out, and pytest is inside it for the length of the module. So the API
server, the agent and whatever a test starts all meet on 127.0.0.1, and pods reach a test's server at ADDRESS.
"""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from harness.image import add_busybox, add_kubectl, write_image
from harness.kube import Cluster, Kube
from harness.process import ROOT, TOOLS, environment, eventually, run

NAME = "node1"
ADDRESS = "10.88.0.1"
IMAGE = "localhost/busybox:test"
SCRIPTS = ROOT / "tests/node"
CTR = ROOT / ".tools/debian/containerd/usr/bin/ctr"
CLONE_NEWNET = 0x40000000


def obstacle(folder):
    """Why this host cannot run a node in `folder`, or "" if it can."""
    result = run([SCRIPTS / "check", folder], expect=None)
    assert bool(result.returncode) == bool(result.stdout), result.output
    return result.stdout.strip()


def join_network(namespace):
    """Moves this thread, and so the threads and processes that it starts."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), namespace.name)


class Node(Cluster):
    """As a context manager, it runs the cluster. Reaching the API server takes `network()`."""

    def __init__(self, folder):
        self._state = folder / "state"
        self._log = folder / "node.log"
        # tests/node/run removes var/lib at the end.
        self._base = self._state / "var/lib/base-image"
        self._archive = self._state / "var/lib/image.tar"
        super().__init__(self._state / "cluster")

    def __enter__(self):
        self._state.mkdir()
        with self._log.open("w") as log:
            # In a session of its own, Ctrl-C misses it. It ends when its input closes, however pytest ends.
            self._process = subprocess.Popen(
                [SCRIPTS / "run", self._state],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate(timeout=120)

    def _start(self):
        self._pid = int(self._answer())
        self._kube = Kube(self)
        add_busybox(self._base)
        self._import("localhost/pause:test", [self._base], ["/bin/sleep", "2147483647"])
        add_kubectl(self._base)
        self._import(IMAGE, [self._base], [])
        with self.network():
            self.bring_back()
        self.control("start-proxy")

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, f"the node stopped; its files are in {self._state}\n{self._log.read_text()[-4000:]}"
        return line

    def _import(self, name, folders, entrypoint):
        write_image(self._archive, name, folders, entrypoint)
        self.load_archive(self._archive)
        self._archive.unlink()

    def load_archive(self, path):
        """`path` is in the format of `docker save`."""
        run(["nsenter", "--target", self._pid, "--mount", CTR, "-n", "k8s.io", "images", "import", path])

    def control(self, action):
        """`action` is one of the commands of tests/node/init, such as restart-apiserver."""
        print(action, file=self._process.stdin, flush=True)
        self._answer()

    @contextmanager
    def network(self):
        with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{self._pid}/ns/net") as inside:
            join_network(inside)
            try:
                yield
            finally:
                join_network(outside)

    def load_image(self, name, folder, *entrypoint, bare=False):
        """The image is `folder` laid over IMAGE's files, or with `bare` the folder alone."""
        self._import(name, [folder] if bare else [self._base, folder], entrypoint)

    def kubectl(self, *arguments, **options):
        env = environment(KUBECONFIG=self.kubeconfig, HOME=self._state)
        return run([TOOLS / "kubectl", *arguments], env, **options)

    def logs(self, ns, name):
        """`name` is a pod's, or KIND/NAME."""
        return self.kubectl("logs", "-n", ns, name).stdout

    def take_away(self):
        """Stops every container, and deletes the Node and its Pods."""
        self.control("stop-kubelet")
        self._kube.delete("Node", None, NAME)
        # The pod garbage collector does the same, but only after a minute.
        for pod in self._kube.list("Pod", fieldSelector=f"spec.nodeName={NAME}"):
            self._kube.delete("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"], gracePeriodSeconds=0)

    def bring_back(self):
        """Returns once pods can be scheduled."""

        def schedulable():
            node = self._kube.get("Node", None, NAME)
            assert node, f"the Node did not register; see {self._state}/kubelet.log"
            conditions = {each["type"]: each["status"] for each in node["status"].get("conditions", [])}
            assert conditions.get("Ready") == "True" and not node["spec"].get("taints"), node
            return True

        self.control("start-kubelet")
        eventually(schedulable, timeout=120)

    @contextmanager
    def away(self):
        self.take_away()
        try:
            yield
        finally:
            self.bring_back()
