{{- if .Values.journal.storageClassName }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "belay.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ quote .Values.journal.storageClassName }}
  resources:
    requests: {storage: {{ .Values.journal.size }}}
{{- end }}
