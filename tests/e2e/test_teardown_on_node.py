"""belay delete where hooks really run, and an operator really clears finalizers."""

import base64
import http.server
import json
import shlex
import ssl
import threading

import pytest

from harness.belay import assert_refused
from harness.node import ADDRESS
from harness.process import BELAY, Background, eventually, run
from harness.teardown import (
    FINALIZER,
    RBAC,
    address,
    admin,
    assert_order,
    crd,
    create,
    delete,
    deletions,
    deployment,
    hook,
    install,
    job,
    pod_spec,
    thing,
    webhook,
)

pytestmark = pytest.mark.on_node

EVERY_FLAG = ("--skip-unrunnable-hooks", "--abandon-blocked", "--crds", "--namespaces")

# It registers its webhook as it starts, as many operators do, and serves it by relaying to the test.
OPERATOR = """
nc -ll -p 8443 -e nc {address} {port} &
echo {webhook} | kubectl apply -f -
set +e
kubectl get {resource} -A --watch --no-headers \
  -o custom-columns=:metadata.namespace,:metadata.name,:metadata.deletionTimestamp,:metadata.finalizers |
while read -r ns name deleted finalizers; do
  case "$deleted $finalizers" in
    "<none> <none>") wanted='["{finalizer}"]' ;;
    "<none> "* | *" <none>") continue ;;
    *) wanted=null ;;
  esac
  until kubectl patch {resource} -n $ns $name --type merge -p '{{"metadata": {{"finalizers": '$wanted'}} }}' ||
    [ -z "$(kubectl get {resource} -n $ns $name --ignore-not-found)" ]; do sleep 1; done
done
"""


def apply(*objects):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return f"echo {shlex.quote(text)} | kubectl apply -f -"


@pytest.fixture
def admission(tmp_path, ns):
    """(port, caBundle) of a server that admits everything."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps({**review, "response": {"uid": review.pop("request")["uid"], "allowed": True}}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=operator -addext"
    run([*request.split(), f"subjectAltName=DNS:operator.{ns}.svc", "-out", certificate, "-keyout", key])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer((ADDRESS, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port, base64.b64encode(certificate.read_bytes()).decode()
        server.shutdown()


class Operator:
    def __init__(self, release, folder, admission):
        self.release, self.kube = release, release.kube
        ns, group = release.ns, f"{release.name}.example.com"
        self.kind, self.shared_kind = f"{group}/v1/Database", f"shared.{group}/v1/Queue"
        self.webhook = ("ValidatingWebhookConfiguration", None, ns)
        registration = json.dumps(webhook(ns, (ns, "operator"), group, caBundle=admission[1]), indent=1)
        script = OPERATOR.format(
            address=ADDRESS,
            port=admission[0],
            webhook=shlex.quote(registration),
            resource=f"databases.{group}",
            finalizer=FINALIZER,
        )
        ports = [{"port": 443, "targetPort": 8443}]
        service = thing("Service", "operator", spec={"selector": {"app": "operator"}, "ports": ports})
        objects = [deployment("operator", script, serviceAccountName=ns), service, *admin(ns, ns)]
        install(release, folder, objects, [crd(self.kind), crd(self.shared_kind)])

    def add_databases(self, *namespaces):
        for ns in namespaces:
            create(self.kube, thing(self.kind, "db"), ns)
        for ns in namespaces:
            eventually(lambda ns=ns: self.kube.get(self.kind, ns, "db")["metadata"].get("finalizers"), timeout=90)
        assert self.kube.get(*self.webhook)


def test_a_hook_that_fails_is_a_veto_whatever_the_flags(agent, belay, kube, release, ns, tmp_path):
    size = {"requests": {"storage": "1Gi"}}
    claim = thing("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"], "resources": size})
    refusing = job("uninstall", "echo deleting-confirmation-flag is false; exit 7")
    hooks = [hook("pre-delete", thing("ConfigMap", "script"), -1), hook("pre-delete", refusing)]
    install(release, tmp_path, [claim, thing("ConfigMap", "settings"), *hooks])
    agent.await_protected(release)
    uids = release.uids()

    outcome = delete(belay, release, *EVERY_FLAG, expect=3)
    assert outcome.reason == "REASON_HOOK_FAILED" and "container main exited with status 7" in outcome.text
    assert "deleting-confirmation-flag is false" in outcome.text
    assert [event["why"] for event in belay.events(release, "hook-log")] == ["deleting-confirmation-flag is false\n"]
    assert release.uids() == uids and release.statuses() == {1: "deployed"} and not kube.list("Job", ns)
    assert_refused(kube.refusal("PersistentVolumeClaim", ns, "data"), release)
    release.upgrade()
    assert release.uids() == uids


def test_a_hook_that_outruns_its_deadline_is_a_veto_too(agent, belay, kube, release, ns, tmp_path):
    pod = thing("Pod", "drain", spec=pod_spec("sleep 3600", restartPolicy="Never"))
    install(release, tmp_path, [thing("ConfigMap", "settings"), hook("pre-delete", pod)])
    policy = {"selector": {"names": [release.name]}, "teardown": {"hookDeadlineSeconds": 8}}
    create(kube, thing("ReleasePolicy", ns, spec=policy))
    outcome = delete(belay, release, *EVERY_FLAG, expect=3)
    assert outcome.reason == "REASON_HOOK_FAILED" and "its deadline passed" in outcome.text
    assert kube.is_live("ConfigMap", ns, "settings") and not kube.is_live("Pod", ns, "drain")


def test_hooks_that_cannot_start_are_told_apart_and_skipped(agent, belay, kube, release, ns, tmp_path):
    jobs = [
        job("a", image="localhost/absent:1"),
        job("b", nodeSelector={"gpu": "yes"}),
        job("c", serviceAccountName="absent"),
    ]
    install(release, tmp_path, [hook("pre-delete", each) for each in jobs])
    text = delete(belay, release, "--skip-unrunnable-hooks", "--timeout=90s").text
    assert f"{ns}/a: its image localhost/absent:1 cannot be pulled" in text
    assert f"{ns}/b: its Pod cannot be scheduled" in text
    assert f"{ns}/c: its Pod was refused" in text
    assert not kube.list("Job", ns)


def test_hooks_run_by_weight_and_their_rights_outlast_them(agent, belay, kube, release, ns, tmp_path):
    def check(name, script):
        return job(name, script, serviceAccountName=ns)

    hooks = [
        *(hook("pre-delete,post-delete", each, -5) for each in admin(ns, ns)),
        hook("pre-delete", check("z-first", "kubectl create configmap backup"), 1, "hook-succeeded"),
        hook("pre-delete", check("a-second", "kubectl get configmap backup plain"), 2),
        hook("post-delete", check("last", 'test -z "$(kubectl get configmap plain --ignore-not-found)"')),
    ]
    install(release, tmp_path, [thing("ConfigMap", "plain"), *hooks])
    audit = kube.audit()
    delete(belay, release)
    created = [name for verb, resource, name in audit.writes("belay") if (verb, resource) == ("create", "jobs")]
    assert created == ["z-first", "a-second", "last"]
    assert set(release.uids()) == {"ConfigMap/backup"} and not kube.list("Job", ns)
    assert not kube.get("ServiceAccount", ns, ns) and not kube.get(f"{RBAC}/v1/ClusterRoleBinding", None, ns)


def test_a_resource_that_appears_after_the_plan_stops_the_delete(agent, belay, kube, release, ns, tmp_path):
    kind = f"{ns}.example.com/v1/Order"
    late = job("late", apply(thing(kind, "late")), serviceAccountName=ns)
    install(release, tmp_path, [*admin(ns, ns), hook("pre-delete", late)], [crd(kind)])
    assert delete(belay, release, "--crds", expect=3).reason == "REASON_PLAN_CHANGED"
    assert kube.is_live(kind, ns, "late") and release.statuses() == {1: "deployed"}


def test_a_revision_that_appears_between_two_hooks_stops_the_second(agent, belay, kube, release, ns, tmp_path):
    waiting = job("wait", "sleep 8")
    install(release, tmp_path, [hook("pre-delete", waiting), hook("pre-delete", thing("ConfigMap", "wipe"), 1)])
    audit = kube.audit()
    command = Background([BELAY, "delete", release.name, "-n", ns, "--yes"], belay.env)
    eventually(lambda: kube.get("Job", ns, "wait"))

    release.helm.run("rollback", release.name, 1, "-n", ns)

    assert command.finish() != 0 and "installed or upgraded the release meanwhile" in command.output
    assert ("create", "configmaps", "wipe") not in audit.writes("belay")


def test_what_a_hook_applied_goes_and_what_was_there_before_stays(agent, belay, kube, release, ns, tmp_path):
    kind = f"{ns}.example.com/v1/Flavor"
    create(kube, crd(kind, "Cluster"))
    made, older, replaced = (thing(kind, name, spec={"by": "hook"}) for name in ("made", "older", "replaced"))
    role, secret = thing(f"{RBAC}/v1/ClusterRole", ns), thing("Secret", "password")
    create(kube, thing(kind, "older"))
    populate = job("populate", apply(made, older, replaced, role, secret), serviceAccountName=ns)
    hooks = [*(hook("post-install", each) for each in admin(ns, ns)), hook("post-install", populate, 5)]
    install(release, tmp_path, [thing("ConfigMap", "plain"), *hooks])
    kube.delete(*address(replaced))
    create(kube, replaced)

    release.uninstall()
    assert len(kube.list(kind)) == 3 and kube.get(*address(role)) and kube.get("ServiceAccount", ns, ns)
    outcome = delete(belay, release)
    hook_objects = {"Job/populate", f"ClusterRoleBinding/{ns}", f"ServiceAccount/{ns}"}
    assert outcome.gone == {"Flavor/made", f"ClusterRole/{ns}", *hook_objects}
    assert {each["metadata"]["name"] for each in kube.list(kind)} == {"older", "replaced"}
    assert set(outcome.kept) == {"Secret/password"} and not kube.get(*address(role))
    assert not kube.get("ValidatingWebhookConfiguration", None, "belay-provenance")


@pytest.fixture
def operator(agent, release, tmp_path, admission):
    return Operator(release, tmp_path, admission)


def test_helm_alone_strands_an_operators_resources_behind_its_webhook(belay, kube, release, ns, operator):
    operator.add_databases(ns)
    belay.permit(release)
    release.uninstall("--wait")
    kube.delete(operator.kind, ns, "db")
    with pytest.raises(AssertionError, match="failed calling webhook"):
        kube.patch(operator.kind, ns, "db", {"metadata": {"finalizers": None}})
    kube.delete(*operator.webhook)


def test_an_operator_goes_after_its_users_and_reinstalls(belay, kube, new_release, release, ns, tmp_path, operator):
    tenants = [kube.create("Namespace", None, f"{ns}-{letter}")["metadata"]["name"] for letter in "abc"]
    operator.add_databases(*tenants)
    install(new_release(), tmp_path, [thing(operator.shared_kind, "jobs")])

    audit = kube.audit()
    outcome = delete(belay, release, "--crds")
    assert_order(
        deletions(audit),
        *("databases", "validatingwebhookconfigurations", "deployments", "services"),
        *("clusterrolebindings", "customresourcedefinitions", "secrets"),
    )
    assert not outcome.blocked and not kube.get(*operator.webhook) and not kube.get(*address(crd(operator.kind)))
    assert kube.is_live(*address(crd(operator.shared_kind))) and kube.is_live(operator.shared_kind, ns, "jobs")

    for tenant in tenants:
        kube.delete("Namespace", None, tenant)
    release.install()
    operator.add_databases(ns)
    eventually(lambda: not any(kube.get("Namespace", None, tenant) for tenant in tenants), timeout=60)
    assert "Database/db" in delete(belay, release).gone


def test_nodes_that_go_after_the_finalizers_were_set(belay, kube, node, release, ns, operator):
    operator.add_databases(ns)
    with node.away():
        stopped = delete(belay, release, "--timeout=10s", expect=3)
        why = stopped.blocked["Database/db"]
        assert FINALIZER in why and f"Deployment {ns}/operator cannot run: the cluster has no ready node" in why
        assert kube.is_live("Deployment", ns, "operator")
        outcome = delete(belay, release, "--timeout=10s", "--abandon-blocked")
    assert set(outcome.blocked) == {"Database/db"} and release.secrets() == {}
    assert not kube.get("Deployment", ns, "operator") and not kube.get(*operator.webhook)
