# The floor. agent/core/admission_policy.h gives the format of its parameter, whose keys are the `entries` here.
# manifests.cc adds the resource rules and the variables `digest` and `controllers`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: v1
    kind: Secret
  matchConditions:
    - name: not-a-routine-secret-update
      expression: >-
        request.operation != 'UPDATE' ||
        has(object.metadata.labels) && 'status' in object.metadata.labels &&
        object.metadata.labels['status'] in ['uninstalling', 'uninstalled']
    - name: not-a-routine-create
      expression: >-
        request.operation != 'CREATE' ||
        has(object.metadata.annotations) &&
        ('helm.sh/hook' in object.metadata.annotations || 'argocd.argoproj.io/hook' in object.metadata.annotations)
  variables:
    - name: entries
      expression: "has(params.data) ? params.data : {}"
    - name: meta
      expression: "request.operation == 'CREATE' ? object.metadata : oldObject.metadata"
    - name: annotations
      expression: "has(variables.meta.annotations) ? variables.meta.annotations : {}"
    - name: labels
      expression: "has(variables.meta.labels) ? variables.meta.labels : {}"
    - name: ns
      expression: "'namespace' in variables.meta ? string(variables.meta['namespace']) : ''"
    - name: name
      expression: "has(variables.meta.name) ? string(variables.meta.name) : ''"
    - name: kind
      expression: "request.kind.group + '/' + request.kind.kind"
    - name: options
      expression: "has(request.options) && request.options != null ? request.options : {}"
    - name: owned
      expression: "has(variables.meta.ownerReferences) && size(variables.meta.ownerReferences) > 0"
    - name: dataKind
      expression: >-
        variables.kind in ['/PersistentVolumeClaim', '/PersistentVolume', '/Namespace',
        'apiextensions.k8s.io/CustomResourceDefinition']
    - name: fullSubject
      expression: "request.kind.kind + '_' + variables.ns + '_' + variables.name"
    - name: subject
      expression: >-
        (size(variables.fullSubject) > 125 ? variables.fullSubject.substring(0, 125) : variables.fullSubject)
        .replace(':', '.') + '_'

    # The garbage collector deletes by UID, and only what has owners, whichever account it runs under.
    # But the API server adds the UID to anyone's deletion of a Namespace or a CRD.
    - name: exempt
      expression: >-
        request.userInfo.username in variables.controllers ||
        has(variables.meta.deletionTimestamp) ||
        'belay.dev/allow-delete' in variables.annotations && variables.annotations['belay.dev/allow-delete'] == 'true' ||
        namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp) ||
        variables.owned && has(variables.options.preconditions) && has(variables.options.preconditions.uid) &&
        !(variables.kind in ['/Namespace', 'apiextensions.k8s.io/CustomResourceDefinition'])
    - name: passPrefix
      expression: "'pass_' + string(variables.meta.uid) + '_'"
    - name: passed
      expression: "variables.entries.exists(e, e.startsWith(variables.passPrefix))"

    # Helm alone deletes a record with no propagation policy, and never prunes the deployed one.
    - name: recordRefused
      expression: >-
        variables.kind == '/Secret' && request.operation != 'CREATE' &&
        variables.name.startsWith('sh.helm.release.v1.') && 'name' in variables.labels &&
        ('release_' + variables.ns + '_' + string(variables.labels['name'])) in variables.entries &&
        (request.operation == 'UPDATE'
        ? !has(object.data) || !has(oldObject.data) || object.data != oldObject.data
        : 'status' in variables.labels && variables.labels['status'] == 'deployed' &&
        !has(variables.options.propagationPolicy))

    - name: hookPrefix
      expression: "'hook_' + variables.subject"
    # Argo CD's delete hooks are known only by their marks.
    - name: deleteOnly
      expression: >-
        ['argocd.argoproj.io/hook', 'helm.sh/hook'].all(k, !(k in variables.annotations) ||
        string(variables.annotations[k]).matches('^( *(PreDelete|PostDelete|pre-delete|post-delete) *,?)+$'))
    - name: trackedPrefixes
      expression: >-
        variables.owned || !variables.deleteOnly ? [] :
        (['argocd.argoproj.io/tracking-id'].filter(k, k in variables.annotations)
        .map(k, ['tracked_', string(variables.annotations[k]).split(':')[0]]) +
        ['app.kubernetes.io/instance', 'argocd.argoproj.io/instance'].filter(k, k in variables.labels)
        .map(k, ['labelled_', string(variables.labels[k])]))
        .map(p, p[0] + (size(p[1]) > 110 ? p[1].substring(0, 110) : p[1]).replace('_', '..') + '_')
    - name: hookEntries
      expression: >-
        variables.entries.filter(e, e.startsWith(variables.hookPrefix) ||
        variables.trackedPrefixes.exists(p, e.startsWith(p)))

    # The end of an entry for the release whose marks the object bears, or nothing.
    - name: mark
      expression: >-
        'meta.helm.sh/release-name' in variables.annotations && 'meta.helm.sh/release-namespace' in variables.annotations
        ? '_' + string(variables.annotations['meta.helm.sh/release-namespace']) +
        '_' + string(variables.annotations['meta.helm.sh/release-name'])
        : ''
    - name: markedData
      expression: >-
        variables.dataKind && variables.mark != '' && !variables.mark.startsWith('_belay-system_') &&
        !(variables.owned && variables.kind == '/PersistentVolumeClaim') &&
        !variables.entries.exists(e, e.startsWith('allow_') && e.endsWith(variables.mark) &&
        int(e.split('_')[1]) >= int(timestamp(variables.meta.creationTimestamp)))
    - name: dataPrefix
      expression: "'data_' + variables.subject"
    - name: holdsPrefix
      expression: "'holds_' + variables.name + '_'"
    - name: dataEntries
      expression: >-
        variables.markedData ? [variables.mark] :
        !variables.dataKind && has(variables.options.propagationPolicy) &&
        variables.options.propagationPolicy == 'Orphan' ? [] :
        variables.entries.filter(e, e.startsWith(variables.dataPrefix) && e.endsWith(variables.mark)) +
        (variables.kind == '/Namespace' ? variables.entries.filter(e, e.startsWith(variables.holdsPrefix)) : [])

    # The release for whose sake the request is refused, as the last two parts of an entry.
    - name: parts
      expression: >-
        request.operation == 'CREATE' ? string(variables.hookEntries[0]).split('_') :
        variables.recordRefused ? [variables.ns, string(variables.labels['name'])] :
        string(variables.dataEntries[0]).split('_')
    - name: release
      expression: "variables.parts[size(variables.parts) - 2] + '/' + variables.parts[size(variables.parts) - 1]"
    - name: remedy
      expression: >-
        '. To allow it, run: belay permit ' + variables.parts[size(variables.parts) - 1] +
        ' -n ' + variables.parts[size(variables.parts) - 2] + ' --for 10m'
  validations:
    - expression: >-
        !(variables.kind == '/ConfigMap' && variables.ns == 'belay-system' && variables.name == 'belay-probe' &&
        request.operation == 'DELETE' && request.dryRun)
      reason: Forbidden
      messageExpression: "'belay floor probe ' + variables.digest + '-' + string(params.metadata.resourceVersion) + '.'"
    - expression: >-
        request.operation == 'CREATE'
        ? size(variables.hookEntries) == 0
        : !variables.recordRefused || variables.exempt || variables.passed
      reason: Forbidden
      message: belay refused to uninstall a Protected release
      messageExpression: >-
        'belay refused to uninstall release ' + variables.release +
        ': it is Protected and nobody has permitted its removal' + variables.remedy
    - expression: >-
        request.operation != 'DELETE' || variables.exempt || size(variables.dataEntries) == 0 || variables.passed
      reason: Forbidden
      message: belay refused to delete an object that a Protected release needs
      messageExpression: >-
        'belay refused to delete ' + request.kind.kind + ' ' + (variables.ns == '' ? '' : variables.ns + '/') +
        variables.name + ': it is protected for release ' + variables.release + variables.remedy
