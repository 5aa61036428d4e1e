apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "belay.metadata" . | nindent 2 }}
{{- if not (include "belay.hosted" .) }}
---
# It owns the guard, so that Kubernetes removes that with the chart, agent or no agent. The trash's hold has no owner.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay
rules:
  # A release may hold objects of any kind, and a CRD's instances are counted.
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list]}
  - {apiGroups: [""], resources: [secrets, persistentvolumeclaims, namespaces], verbs: [watch]}
  - {apiGroups: [apps], resources: [statefulsets, deployments, daemonsets], verbs: [watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication, argocd-cm], verbs: [watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [watch]}
  - {apiGroups: [argoproj.io], resources: [applications], verbs: [watch]}
  - {apiGroups: [helm.cattle.io], resources: [helmcharts], verbs: [watch]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [watch]}
  # To see that Fleet's agent has been replaced.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fleet-agent], verbs: [watch]}
  - {apiGroups: [belay.dev], resources: [releasepolicies, deletepermits], verbs: [watch]}
  - {apiGroups: [belay.dev], resources: [deletepermits/status, releasepolicies/status], verbs: [patch]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [releasepolicies.belay.dev, deletepermits.belay.dev, logins.belay.dev]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingwebhookconfigurations]
    resourceNames: [belay]
    verbs: [create, patch, delete, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [belay-warn, belay-secrets, belay-login]
    verbs: [create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [belay-provenance]
    verbs: [create, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if eq .Values.mode "enforce" }}
  # Repairs.
  - {apiGroups: [""], resources: [secrets], verbs: [create, update, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [watch, patch, delete]}
  # To have Argo CD go on with a deletion that was held.
  - {apiGroups: [argoproj.io], resources: [applications], verbs: [patch]}
  {{- end }}
  {{- if include "belay.trashRights" . }}
  # The trash, and the admission policy that holds volumes for it.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [belay-trash]
    verbs: [create, patch, delete, watch]
  {{- end }}
  {{- if .Values.features.changes }}
  - {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
  # The keys of a user's extra fields are subresources, which only "*" can cover.
  - {apiGroups: [authentication.k8s.io], resources: ["*"], verbs: [impersonate]}
  {{- end }}
  {{- if and .Values.features.unattended (eq .Values.mode "enforce") }}
  # Hooks and rollbacks create whatever a chart holds, RBAC included.
  - {apiGroups: ["*"], resources: ["*"], verbs: [watch, create, update, patch, delete, bind, escalate]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: belay}
subjects:
  {{- include "belay.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: belay, namespace: belay-system}
rules:
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [belay-floor], verbs: [update, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [belay-probe], verbs: [patch, delete, watch]}
  - {apiGroups: [belay.dev], resources: [logins], verbs: [create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update, delete, watch]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [belay-find-agent, belay-login]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: belay, namespace: belay-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay}
subjects:
  {{- include "belay.subjects" . | nindent 2 }}
{{- /* An upgrade with --reuse-values has no defaults for these. */}}
{{- $roles := .Values.roles | default dict }}
---
# For people. ReleasePolicies are cluster-scoped, so only a ClusterRoleBinding gives the right to read them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-view
  labels:
    app.kubernetes.io/part-of: belay
    {{- range dig "viewAggregatesTo" (list "view" "edit" "admin") $roles | uniq }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - {apiGroups: [belay.dev], resources: [deletepermits, releasepolicies], verbs: [get, list, watch]}
---
# Whoever has this in a namespace may allow the removal of its releases, and revoke that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-permit
  labels:
    app.kubernetes.io/part-of: belay
    {{- range dig "permitAggregatesTo" (list "admin") $roles | uniq }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - {apiGroups: [belay.dev], resources: [deletepermits], verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}
