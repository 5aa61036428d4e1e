{{- if eq .Values.password "lookup" }}
{{- $live := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $live | quote }}
{{- else if eq .Values.password "hookSecret" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/hook: pre-install}
data:
  password: {{ randAlphaNum 16 | b64enc | quote }}
{{- else if eq .Values.password "hookJob" }}
{{- $name := printf "%s-pre-install" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-2"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-2"}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: pre-install}
spec:
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/busybox:test
          command:
            - sh
            - -ec
            - |
              password=$(head -c 12 /dev/urandom | base64)
              kubectl create secret generic {{ .Release.Name }} --from-literal "password=$password" \
                --dry-run=client -o yaml | kubectl apply --server-side --validate=false -f -
{{- else }}
{{- fail "password must be lookup, hookSecret or hookJob" }}
{{- end }}
