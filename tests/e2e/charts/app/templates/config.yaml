apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  message: {{ quote .Values.message }}
{{- range .Values.configMaps }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-{{ . }}
{{- end }}
{{- if .Values.webhook }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}
webhooks:
  - name: check.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: {{ .Release.Name }}}
{{- end }}
{{- if .Values.broken }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-broken
spec:
  ports: [{port: 99999}]
{{- end }}
{{- if .Values.password }}
{{- $name := print .Release.Name "-password" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  {{- if .Release.IsUpgrade }}
  password: {{ (lookup "v1" "Secret" .Release.Namespace $name) | dig "data" "password" (randAlphaNum 12 | b64enc) }}
  {{- else }}
  password: {{ randAlphaNum 12 | b64enc }}
  {{- end }}
{{- end }}
{{- if .Values.clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Values.clusterRole }}
{{- end }}
