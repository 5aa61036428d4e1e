apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: format-2-trash
spec:
  selector: {namespaces: [format-2-trash], names: ["sho?"], charts: ["*"]}
  level: Protected
  autoRepair: false
  autoRollback: false
  letGoOrphans: false
  dataKinds: [{group: "", kind: ConfigMap}]
  trash: {enabled: true, keepFor: 14d}
  teardown:
    hookDeadlineSeconds: 600
    hookBackoffLimit: 0
    skipUnrunnableHooks: true
    crds: false
    namespaces: false
    unattended: false
    extraObjects: [{group: "", kind: ConfigMap, namespace: format-2-trash, name: extra, labelSelector: a=b}]
    extraCRDs: [carts.shop.example.com]
---
apiVersion: belay.dev/v1alpha1
kind: DeletePermit
metadata: {name: claim, namespace: format-2-trash}
spec:
  release: shop
  objects: [{kind: PersistentVolumeClaim, namespace: format-2-trash, name: shop-data}]
  reason: One claim
  expiresAt: "2100-01-01T00:00:00Z"
---
apiVersion: belay.dev/v1alpha1
kind: DeletePermit
metadata: {name: release, namespace: format-2-trash}
spec:
  release: shop
  reason: The whole release
  expiresAt: "2100-01-01T00:00:00Z"
