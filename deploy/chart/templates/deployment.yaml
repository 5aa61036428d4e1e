apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "belay.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # The journal has one writer. The admission policy guards the data between two pods.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "belay.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "belay.selector" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      annotations: {{ toJson (.Values.podAnnotations | default dict) }}
    spec:
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      serviceAccountName: {{ include "belay.name" . }}
      automountServiceAccountToken: {{ empty .Values.hosted.kubeconfigSecret }}
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | default (include "belay.clusterName" .) | quote }}
      terminationGracePeriodSeconds: 30
      securityContext:
        {{- $fixed := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- merge (deepCopy .Values.podSecurityContext) $fixed | toYaml | nindent 8 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: belay
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "belay.args" . | nindent 12 }}
          env: {{ include "belay.env" . }}
          ports:
            {{- $ports := include "belay.ports" . | fromJson }}
            {{- range list "webhook" "grpc" "metrics" }}
            - {name: {{ . }}, containerPort: {{ get $ports . | int }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/belay}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.journal.keySecret }}
            - {name: key, mountPath: /etc/belay/key, readOnly: true}
            {{- end }}
            {{- if (.Values.backup).url }}
            - {name: backup, mountPath: /etc/belay/backup, readOnly: true}
            {{- if .Values.backup.caSecret }}
            - {name: backup-ca, mountPath: /etc/belay/backup-ca, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if .Values.hosted.kubeconfigSecret }}
            - {name: hosted, mountPath: /etc/belay/hosted, readOnly: true}
            {{- end }}
            {{- if .Values.argocd.kubeconfigSecret }}
            - {name: hub, mountPath: /etc/belay/hub, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: state
          {{- if .Values.journal.ephemeral }}
          emptyDir: {sizeLimit: {{ .Values.journal.size }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.journal.existingClaim | default (include "belay.name" .) | quote }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.journal.keySecret }}
        - {name: key, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        {{- if (.Values.backup).url }}
        {{- /* Optional, so that a missing Secret stops the backups and not the guard. */}}
        - {name: backup, secret: {secretName: {{ quote .Values.backup.credentialsSecret }}, defaultMode: 288, optional: true}}
        {{- with .Values.backup.caSecret }}
        - {name: backup-ca, secret: {secretName: {{ quote . }}, defaultMode: 288, optional: true, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
        {{- end }}
        {{- with .Values.hosted.kubeconfigSecret }}
        - {name: hosted, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        {{- with .Values.argocd.kubeconfigSecret }}
        - {name: hub, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "belay.clusterName" . }}
value: 1000000000
description: Keeps belay's agent running when its node is short of room.
{{- end }}
