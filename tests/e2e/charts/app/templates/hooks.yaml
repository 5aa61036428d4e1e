{{- range $event, $kind := .Values.hooks }}
---
apiVersion: {{ eq $kind "Job" | ternary "batch/v1" "v1" }}
kind: {{ $kind }}
metadata:
  name: {{ $.Release.Name }}-{{ $event }}
  annotations: {helm.sh/hook: {{ $event }}}
{{- if eq $kind "Job" }}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{ include "app.containers" $ }}
{{- end }}
{{- end }}
