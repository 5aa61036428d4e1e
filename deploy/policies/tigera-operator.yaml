# The chart's pre-delete Job only deletes the Installation and waits for it, which a teardown does anyway.
# On a control plane with no nodes it can never run.
apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: tigera-operator
spec:
  selector:
    charts: [tigera-operator]
  teardown:
    hookDeadlineSeconds: 120
    hookBackoffLimit: 1
    skipUnrunnableHooks: true
    # Calico's API server needs the pod network, which goes with the Installation.
    extraObjects:
      - {group: operator.tigera.io, kind: APIServer, name: default}
      - {group: operator.tigera.io, kind: Installation, name: default}
