# Add this to an Application's manifests (Argo CD 3.3 or later). Replace "shop" with the Application's name, and
# set the image. For an Application outside Argo CD's namespace, the argument is NAMESPACE_NAME.
#
# The account needs no rights: the agent accepts it because the Application tracks it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop-belay
  annotations:
    argocd.argoproj.io/hook: PreDelete
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shop-belay
  annotations:
    argocd.argoproj.io/hook: PreDelete
    # The teardown waits for every other PreDelete hook, and by this knows not to wait for this one.
    belay.dev/hook: pre-delete
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 660
  template:
    spec:
      serviceAccountName: shop-belay
      restartPolicy: Never
      containers:
        - name: main
          image: belay
          command: [belay, argocd, pre-delete]
          args: [shop, --argocd-namespace=argocd, --timeout=10m]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
