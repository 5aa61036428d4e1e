# Longhorn's pre-delete Job erases every volume, and refuses unless the setting deleting-confirmation-flag is true.
# Without it the volumes' finalizers are never cleared, so it is not to be skipped. Delete with --timeout 20m.
apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: longhorn
spec:
  selector:
    charts: [longhorn]
  level: Protected
  teardown:
    hookDeadlineSeconds: 900
    skipUnrunnableHooks: false
