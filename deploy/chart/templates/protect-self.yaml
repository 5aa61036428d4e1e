{{- if and .Values.protectSelf (not (include "belay.hosted" .)) }}
# The admission policy refuses this hook without a permit. That stops Helm before its first delete, pod or no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: belay-uninstall
  namespace: belay-system
  labels:
    {{- include "belay.selector" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
