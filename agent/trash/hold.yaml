# The hold. A provisioner erases a disk only once its volume is Released, so refusing that change keeps the disk
# with no agent. hold.cc adds the selector.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-trash
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [persistentvolumes, persistentvolumes/status]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [configmaps], resourceNames: [belay-trash-probe]}
  validations:
    - expression: request.kind.kind != 'ConfigMap' || !request.dryRun
      reason: Forbidden
      message: belay trash probe
    - expression: >-
        request.kind.kind != 'PersistentVolume' ||
        object.?status.?phase.orValue('') != 'Released' || oldObject.?status.?phase.orValue('') == 'Released' ||
        object.spec.?persistentVolumeReclaimPolicy.orValue('') == 'Retain'
      reason: Forbidden
      message: "belay keeps this volume for its trash, since it has lost its claim. To see it, run: belay trash -A"
    # An engine that has the volume in a chart would set its reclaim policy back.
    - expression: >-
        request.kind.kind != 'PersistentVolume' || object.metadata.?labels[?'belay.dev/trash'].orValue('') != 'trashed' ||
        oldObject.spec.?persistentVolumeReclaimPolicy.orValue('') != 'Retain' ||
        object.spec.?persistentVolumeReclaimPolicy.orValue('') == 'Retain'
      reason: Forbidden
      message: "belay refused to have this volume erased: it is in the trash. To see its release, run: belay trash -A"
