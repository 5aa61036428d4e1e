# What the agent left in the API server for the release format-1-guard/shop of charts/app, with a claim and a hook.
apiVersion: v1
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/managed-by: belay
  name: belay-probe
  namespace: belay-system
---
apiVersion: v1
data:
  data_PersistentVolumeClaim_format-1-guard_shop-data_format-1-guard_shop: ''
  holds_format-1-guard_format-1-guard_shop: ''
  hook_Job_format-1-guard_shop-pre-delete_format-1-guard_shop: ''
  release_format-1-guard_shop: ''
kind: Secret
metadata:
  labels:
    app.kubernetes.io/managed-by: belay
  name: belay-floor
  namespace: belay-system
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: belay
  name: belay
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.operation != 'UPDATE' || has(object.metadata.labels) && 'status' in object.metadata.labels && object.metadata.labels['status']
      in ['uninstalling', 'uninstalled']
    name: not-a-routine-secret-update
  - expression: request.operation != 'CREATE' || has(object.metadata.annotations) && ('helm.sh/hook' in object.metadata.annotations || 'argocd.argoproj.io/hook'
      in object.metadata.annotations)
    name: not-a-routine-create
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - namespaces
      - persistentvolumeclaims
      - persistentvolumes
      - secrets
      scope: '*'
    - apiGroups:
      - admissionregistration.k8s.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      scope: '*'
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - customresourcedefinitions
      scope: '*'
    - apiGroups:
      - batch
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - jobs
      scope: '*'
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - secrets
      scope: '*'
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      operations:
      - DELETE
      resourceNames:
      - belay-probe
      resources:
      - configmaps
      scope: '*'
  paramKind:
    apiVersion: v1
    kind: Secret
  validations:
  - expression: '!(variables.kind == ''/ConfigMap'' && variables.ns == ''belay-system'' && variables.name == ''belay-probe'' && request.operation
      == ''DELETE'' && request.dryRun)'
    messageExpression: '''belay floor probe '' + variables.digest + ''-'' + string(params.metadata.resourceVersion) + ''.'''
    reason: Forbidden
  - expression: 'request.operation == ''CREATE'' ? size(variables.hookEntries) == 0 : !variables.recordRefused || variables.exempt || variables.passed'
    message: belay refused to uninstall a Protected release
    messageExpression: '''belay refused to uninstall release '' + variables.release + '': it is Protected and nobody has permitted its removal''
      + variables.remedy'
    reason: Forbidden
  - expression: request.operation != 'DELETE' || variables.exempt || size(variables.dataEntries) == 0 || variables.passed
    message: belay refused to delete an object that a Protected release needs
    messageExpression: '''belay refused to delete '' + request.kind.kind + '' '' + (variables.ns == '''' ? '''' : variables.ns + ''/'') + variables.name
      + '': it is protected for release '' + variables.release + variables.remedy'
    reason: Forbidden
  variables:
  - expression: '"89df4f94ec71"'
    name: digest
  - expression: '["system:kube-controller-manager","system:serviceaccount:kube-system:namespace-controller","system:serviceaccount:kube-system:generic-garbage-collector","system:serviceaccount:kube-system:persistent-volume-binder"]'
    name: controllers
  - expression: 'has(params.data) ? params.data : {}'
    name: entries
  - expression: 'request.operation == ''CREATE'' ? object.metadata : oldObject.metadata'
    name: meta
  - expression: 'has(variables.meta.annotations) ? variables.meta.annotations : {}'
    name: annotations
  - expression: 'has(variables.meta.labels) ? variables.meta.labels : {}'
    name: labels
  - expression: '''namespace'' in variables.meta ? string(variables.meta[''namespace'']) : '''''
    name: ns
  - expression: 'has(variables.meta.name) ? string(variables.meta.name) : '''''
    name: name
  - expression: request.kind.group + '/' + request.kind.kind
    name: kind
  - expression: 'has(request.options) && request.options != null ? request.options : {}'
    name: options
  - expression: has(variables.meta.ownerReferences) && size(variables.meta.ownerReferences) > 0
    name: owned
  - expression: variables.kind in ['/PersistentVolumeClaim', '/PersistentVolume', '/Namespace', 'apiextensions.k8s.io/CustomResourceDefinition']
    name: dataKind
  - expression: request.kind.kind + '_' + variables.ns + '_' + variables.name
    name: fullSubject
  - expression: '(size(variables.fullSubject) > 125 ? variables.fullSubject.substring(0, 125) : variables.fullSubject) .replace('':'', ''.'')
      + ''_'''
    name: subject
  - expression: request.userInfo.username in variables.controllers || has(variables.meta.deletionTimestamp) || 'belay.dev/allow-delete' in variables.annotations
      && variables.annotations['belay.dev/allow-delete'] == 'true' || namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp)
      || variables.owned && has(variables.options.preconditions) && has(variables.options.preconditions.uid) && !(variables.kind in ['/Namespace',
      'apiextensions.k8s.io/CustomResourceDefinition'])
    name: exempt
  - expression: '''pass_'' + string(variables.meta.uid) + ''_'''
    name: passPrefix
  - expression: variables.entries.exists(e, e.startsWith(variables.passPrefix))
    name: passed
  - expression: 'variables.kind == ''/Secret'' && request.operation != ''CREATE'' && variables.name.startsWith(''sh.helm.release.v1.'') && ''name''
      in variables.labels && (''release_'' + variables.ns + ''_'' + string(variables.labels[''name''])) in variables.entries && (request.operation
      == ''UPDATE'' ? !has(object.data) || !has(oldObject.data) || object.data != oldObject.data : ''status'' in variables.labels && variables.labels[''status'']
      == ''deployed'' && !has(variables.options.propagationPolicy))'
    name: recordRefused
  - expression: '''hook_'' + variables.subject'
    name: hookPrefix
  - expression: '[''argocd.argoproj.io/hook'', ''helm.sh/hook''].all(k, !(k in variables.annotations) || string(variables.annotations[k]).matches(''^(
      *(PreDelete|PostDelete|pre-delete|post-delete) *,?)+$''))'
    name: deleteOnly
  - expression: 'variables.owned || !variables.deleteOnly ? [] : ([''argocd.argoproj.io/tracking-id''].filter(k, k in variables.annotations) .map(k,
      [''tracked_'', string(variables.annotations[k]).split('':'')[0]]) + [''app.kubernetes.io/instance'', ''argocd.argoproj.io/instance''].filter(k,
      k in variables.labels) .map(k, [''labelled_'', string(variables.labels[k])])) .map(p, p[0] + (size(p[1]) > 110 ? p[1].substring(0, 110)
      : p[1]).replace(''_'', ''..'') + ''_'')'
    name: trackedPrefixes
  - expression: variables.entries.filter(e, e.startsWith(variables.hookPrefix) || variables.trackedPrefixes.exists(p, e.startsWith(p)))
    name: hookEntries
  - expression: '''meta.helm.sh/release-name'' in variables.annotations && ''meta.helm.sh/release-namespace'' in variables.annotations ? ''_''
      + string(variables.annotations[''meta.helm.sh/release-namespace'']) + ''_'' + string(variables.annotations[''meta.helm.sh/release-name''])
      : '''''
    name: mark
  - expression: variables.dataKind && variables.mark != '' && !variables.mark.startsWith('_belay-system_') && !(variables.owned && variables.kind
      == '/PersistentVolumeClaim') && !variables.entries.exists(e, e.startsWith('allow_') && e.endsWith(variables.mark) && int(e.split('_')[1])
      >= int(timestamp(variables.meta.creationTimestamp)))
    name: markedData
  - expression: '''data_'' + variables.subject'
    name: dataPrefix
  - expression: '''holds_'' + variables.name + ''_'''
    name: holdsPrefix
  - expression: 'variables.markedData ? [variables.mark] : !variables.dataKind && has(variables.options.propagationPolicy) && variables.options.propagationPolicy
      == ''Orphan'' ? [] : variables.entries.filter(e, e.startsWith(variables.dataPrefix) && e.endsWith(variables.mark)) + (variables.kind ==
      ''/Namespace'' ? variables.entries.filter(e, e.startsWith(variables.holdsPrefix)) : [])'
    name: dataEntries
  - expression: 'request.operation == ''CREATE'' ? string(variables.hookEntries[0]).split(''_'') : variables.recordRefused ? [variables.ns, string(variables.labels[''name''])]
      : string(variables.dataEntries[0]).split(''_'')'
    name: parts
  - expression: variables.parts[size(variables.parts) - 2] + '/' + variables.parts[size(variables.parts) - 1]
    name: release
  - expression: '''. To allow it, run: belay permit '' + variables.parts[size(variables.parts) - 1] + '' -n '' + variables.parts[size(variables.parts)
      - 2] + '' --for 10m'''
    name: remedy
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/managed-by: belay
  name: belay
spec:
  paramRef:
    name: belay-floor
    namespace: belay-system
    parameterNotFoundAction: Allow
  policyName: belay
  validationActions:
  - Deny
