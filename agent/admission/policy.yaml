# The admission policy. agent/core/policy_parameter.h gives the format of its parameter.
# manifests.cc adds the resource rules, and puts a literal in place of each ${name}.
#
# A request on a collection has no name, and an error in any expression refuses the request.
# A line can be 250 KiB long. Nothing may loop over it, and `split` finds a long text at less cost than `contains`.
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
    - name: not-routine
      expression: >-
        request.operation == 'UPDATE'
        ? object.metadata.?labels.?status.orValue('') in ['uninstalling', 'uninstalled'] || request.?name.orValue('') == 'belay-floor'
        : request.operation == 'CREATE'
        ? has(object.metadata.annotations) && ${hookAnnotations}.exists(k, k in object.metadata.annotations)
        : oldObject != null &&
        (oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].hasValue() || request.?name.orValue('') == 'belay-probe' ||
        request.kind.kind == 'PersistentVolume' ||
        [string(oldObject.metadata[?(request.kind.kind == 'Namespace' && request.kind.group == '' ? 'name' : 'namespace')].orValue(''))]
        .exists(p, [p == '' ? 'cluster' : p.substring(size(p) - 1)].exists(shard,
        string(params.metadata.?annotations[?('belay.dev/places.' + shard)]
        .or(params.metadata.?annotations[?('belay.dev/entries.' + shard)]).orValue('')).contains('\n' + p + ':'))))
  variables:
    - name: meta
      expression: "request.operation == 'CREATE' ? object.metadata : oldObject.metadata"
    - name: annotations
      expression: "has(variables.meta.annotations) ? variables.meta.annotations : {}"
    - name: labels
      expression: "has(variables.meta.labels) ? variables.meta.labels : {}"
    - name: ns
      expression: "string(variables.meta[?'namespace'].orValue(''))"
    - name: name
      expression: "string(variables.meta.?name.orValue(''))"
    - name: uid
      expression: "string(variables.meta.?uid.orValue(''))"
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
    # The API server adds the UID to anyone's deletion of a Namespace or a CRD.
    - name: byUid
      expression: >-
        has(variables.options.preconditions) && has(variables.options.preconditions.uid) &&
        !(variables.kind in ['/Namespace', 'apiextensions.k8s.io/CustomResourceDefinition'])

    # Releases are [namespace, name].
    - name: mark
      expression: >-
        [string(variables.annotations[?'meta.helm.sh/release-namespace'].orValue('')),
        string(variables.annotations[?'meta.helm.sh/release-name'].orValue(''))]
    - name: marked
      expression: "!('' in variables.mark)"
    - name: keep
      expression: "string(variables.annotations[?'helm.sh/resource-policy'].orValue('')).trim().lowerAscii() == 'keep'"
    - name: record
      expression: >-
        variables.kind == '/Secret' && variables.name.startsWith('sh.helm.release.v1.') &&
        variables.name.lastIndexOf('.v') > 18 && 'name' in variables.labels
    - name: owner
      expression: >-
        variables.record ? [variables.ns, variables.name.substring(19, variables.name.lastIndexOf('.v'))] :
        variables.marked ? variables.mark : [variables.ns, '']

    # The namespace and the UID of the claim to which a volume is bound.
    - name: claim
      expression: >-
        variables.kind == '/PersistentVolume' && oldObject.?status.?phase.orValue('') == 'Bound'
        ? [string(oldObject.spec.?claimRef[?'namespace'].orValue('')), string(oldObject.spec.?claimRef.?uid.orValue(''))] : []
    # The line of the object's place, that of the cluster for a creation or else of its owner's namespace, and that of its claim.
    - name: place
      expression: "variables.kind == '/Namespace' ? variables.name : variables.ns"
    - name: lines
      expression: >-
        ([variables.place, request.operation == 'CREATE' ? '' : variables.owner[0]] +
        (size(variables.claim) > 0 ? [variables.claim[0]] : [])).map(p,
        (string(params.metadata.?annotations[?('belay.dev/entries.' + (p == '' ? 'cluster' : p.substring(size(p) - 1)))]
        .orValue('')).split('\n' + p + ':', 2) + [''])[1].split('\n', 2)[0])
    - name: ownerEntries
      expression: "(variables.lines[1].split('|' + variables.owner[1] + ':', 2) + [''])[1].split('|', 2)[0]"
    # Only its own release speaks for an object that has marks.
    - name: dataEntries
      expression: >-
        !variables.marked ? variables.lines[0] :
        ['|' + (variables.mark[0] == variables.place ? '' : variables.mark[0] + '/') + variables.mark[1] + ':']
        .map(h, h + (variables.lines[0].split(h, 2) + [''])[1].split('|', 2)[0])[0]
    # A tracked release's delete hooks are known only by their marks.
    - name: trackedIds
      expression: >-
        variables.owned ||
        ${hookAnnotations}.exists(k, k in variables.annotations && !string(variables.annotations[k]).matches(${deleteOnly}))
        ? [] :
        ${idAnnotations}.filter(k, k in variables.annotations).map(k, 't' + string(variables.annotations[k]).split(':', 2)[0]) +
        ${instanceLabels}.filter(k, k in variables.labels).map(k, 'l' + string(variables.labels[k]))
    # For each entry that names the object, the text before and after it.
    - name: named
      expression: >-
        (request.operation == 'CREATE'
        ? ([variables.name] + (has(variables.meta.generateName) &&
        string(variables.annotations[?'helm.sh/hook'].orValue('')).matches(${deleteOnly})
        ? [string(variables.meta.generateName) + '*'] : []))
        .map(name, [variables.lines[0], 'h' + request.kind.kind + '/' + name]) +
        variables.trackedIds.map(id, [variables.lines[1], string(id)])
        : variables.kind == 'apps/StatefulSet' && variables.options.?propagationPolicy.orValue('') == 'Orphan' ? []
        : [[variables.dataEntries, 'd' + request.kind.kind + '/' + variables.name],
        [variables.dataEntries, 'd' + (size(variables.uid) > 8 ? variables.uid.substring(0, 8) : variables.uid)],
        [variables.kind == '/Namespace' ? variables.lines[0] : '', 'n']] +
        (size(variables.claim) > 0 && size(variables.claim[1]) > 8 ? [[variables.lines[2], 'd' + variables.claim[1].substring(0, 8)]] : []))
        .map(q, q[0].split(' ' + q[1] + ' ', 2)).filter(around, size(around) > 1)

    # Helm 3 carries on after a refusal, and sends more deletes at once than a webhook can answer in time.
    # Helm alone deletes a record with no propagation policy, and it never prunes the deployed one.
    - name: followsRefusal
      expression: >-
        request.operation == 'DELETE' && !variables.byUid && !(variables.record && has(variables.options.propagationPolicy)) &&
        size(variables.ownerEntries.split(
        ' u' + request.userInfo.username.replace(' ', '?').replace('\n', '?').replace('|', '?') + ' ', 2)) > 1
    - name: uninstalls
      expression: >-
        variables.record && variables.ownerEntries.contains(' r ') &&
        (request.operation == 'UPDATE'
        ? !has(object.data) || !has(oldObject.data) || object.data != oldObject.data
        : variables.labels.?status.orValue('') == 'deployed' && !has(variables.options.propagationPolicy))
    # Only a release whose data is not guarded at all has a time late enough for what is marked to be kept.
    - name: markedData
      expression: >-
        variables.dataKind && variables.marked && variables.mark[0] != 'belay-system' &&
        !(variables.owned && variables.kind == '/PersistentVolumeClaim') &&
        int((variables.ownerEntries.split(' a', 2) + ['0'])[1].split(' ', 2)[0]) <
        (variables.keep ? ${forever} : int(timestamp(variables.meta.creationTimestamp)))
    # The garbage collector deletes by UID, and only what has owners, whichever account it runs under.
    - name: rule
      expression: >-
        request.operation == 'CREATE' ? (size(variables.named) > 0 ? 'hook' : '') :
        request.userInfo.username in ${controllers} || has(variables.meta.deletionTimestamp) ||
        namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp) ||
        variables.lines[0].contains(' p' + variables.uid + ' ') ? '' :
        variables.followsRefusal ? 'refused' :
        variables.annotations[?'belay.dev/allow-delete'].orValue('') == 'true' || variables.owned && variables.byUid ? '' :
        variables.uninstalls ? 'records' :
        request.operation != 'DELETE' ? '' :
        variables.markedData ? 'marked' :
        size(variables.named) > 0 ? 'named' : ''

    # The release for whose sake the request is refused: as marks name it, and as commands do.
    - name: heading
      expression: >-
        !(variables.rule in ['hook', 'named']) ? variables.owner :
        [string(variables.named[0][0])].map(text, text.substring(text.lastIndexOf('|') + 1).split(':', 2)[0].split('/'))
        .map(parts, size(parts) > 1 ? parts : [size(variables.claim) > 0 ? variables.claim[0] : variables.place, parts[0]])[0]
    - name: release
      expression: >-
        [string(variables.heading[0])].map(p, [(((string(params.metadata.?annotations[?('belay.dev/entries.' +
        (p == '' ? 'cluster' : p.substring(size(p) - 1)))].orValue('')).split('\n' + p + ':', 2) + [''])[1].split('\n', 2)[0]
        .split('|' + variables.heading[1] + ':', 2) + [''])[1].split('|', 2)[0].split(' s', 2) + [p])[1].split(' ', 2)[0],
        string(variables.heading[1])])[0]
    # The ways on, from the safest to the most destructive.
    - name: target
      expression: "variables.release[1] + ' -n ' + variables.release[0]"
    - name: releaseAdvice
      expression: >-
        '. To end the release and keep its objects, run: belay let-go ' + variables.target +
        '. To remove it, with its data, run: belay permit ' + variables.target + ' --for 10m'
    # A permit for the release would be the wrong one if the object is another's, or a copy with its marks.
    - name: objectAdvice
      expression: >-
        ['kubectl annotate ' + request.kind.kind.lowerAscii() + (request.kind.group == '' ? '' : '.' + request.kind.group) +
        ' ' + variables.name + (variables.ns == '' ? '' : ' -n ' + variables.ns)].map(annotate,
        (variables.keep || size(variables.claim) > 0 ? '. To keep it, do nothing'
        : '. To keep it and let the rest go on, run: ' + annotate + ' helm.sh/resource-policy=keep') +
        (variables.marked && variables.mark != variables.heading ? '' :
        size(variables.named) == 0 && !(variables.place in ['', variables.heading[0]])
        ? '. To delete this one object, with its data, run first: ' + annotate + ' belay.dev/allow-delete=true'
        : '. To delete it, with its data, run: belay permit ' + variables.target + ' --for 10m --object ' + request.kind.kind + '/' +
        (variables.ns in ['', variables.release[0]] ? '' : variables.ns + '/') + variables.name))[0]
    - name: probe
      expression: >-
        request.?name.orValue('') == 'belay-probe' && variables.kind == '/ConfigMap' && variables.ns == 'belay-system' &&
        request.operation == 'DELETE' && request.dryRun
    # A command line from before this format copies the data's keys, and drops the annotations.
    - name: wipesParameter
      expression: >-
        request.?name.orValue('') == 'belay-floor' && request.operation == 'UPDATE' && variables.ns == 'belay-system' &&
        object.?data[?'format-2'].hasValue() && !object.metadata.?annotations[?'belay.dev/format'].hasValue()
  validations:
    - expression: "!variables.probe && !variables.wipesParameter && variables.rule == ''"
      reason: Forbidden
      message: belay refused to remove something that a guarded release needs
      messageExpression: >-
        variables.probe ? 'belay floor probe ' + ${digest} + '-' + string(params.metadata.resourceVersion) + '.' :
        variables.wipesParameter
        ? 'belay refused to change its admission policy: this command line is older than the agent. Upgrade it, and try again' :
        variables.rule == '' ? '' :
        variables.rule in ['hook', 'records']
        ? 'belay refused to uninstall release ' + variables.release.join('/') +
        ': it is Protected and nobody has permitted its removal' + variables.releaseAdvice :
        'belay refused to delete ' + request.kind.kind + ' ' + (variables.ns == '' ? '' : variables.ns + '/') + variables.name +
        (variables.rule == 'refused'
        ? ': it has just refused to uninstall release ' + variables.release.join('/') +
        '. Other changes pass again 30 seconds later, once the agent is running' + variables.releaseAdvice
        : ': it is protected for release ' + variables.release.join('/') + variables.objectAdvice)
