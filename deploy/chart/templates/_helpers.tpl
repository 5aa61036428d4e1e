{{- define "belay.hosted" -}}
{{ or .Values.hosted.sveltosCluster .Values.hosted.kubeconfigSecret }}
{{- end }}

{{/* A cluster has one agent of its own, and any number that guard others. */}}
{{- define "belay.name" -}}
{{ ternary "belay" (printf "belay-%s" (trimPrefix "belay-" .Release.Name)) (empty (include "belay.hosted" .)) }}
{{- end }}

{{- define "belay.namespace" -}}
{{ .Values.namespace | default .Release.Namespace }}
{{- end }}

{{- define "belay.clusterName" -}}
{{ include "belay.name" . }}{{ if include "belay.hosted" . }}.{{ include "belay.namespace" . }}{{ end }}
{{- end }}

{{/* After `helm upgrade --reuse-values`, a value that the older chart lacked is absent. */}}
{{- define "belay.trashFeature" -}}
{{ if dig "trash" true .Values.features }}true{{ end }}
{{- end }}

{{- define "belay.trashOn" -}}
{{ if eq .Values.mode "enforce" }}{{ include "belay.trashFeature" . }}{{ end }}
{{- end }}

{{/* The hold outlives the feature, and the agent needs the same rights to remove it safely. */}}
{{- define "belay.trashRights" -}}
{{- $version := "admissionregistration.k8s.io/v1" -}}
{{- $kind := "ValidatingAdmissionPolicyBinding" -}}
{{- if include "belay.trashOn" . -}}
true
{{- else if .Capabilities.APIVersions.Has (print $version "/" $kind) -}}
{{ if lookup $version $kind "" "belay-trash" }}true{{ end }}
{{- end -}}
{{- end }}

{{- define "belay.selector" -}}
app.kubernetes.io/name: belay
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "belay.metadata" -}}
name: {{ include "belay.name" . }}
namespace: {{ include "belay.namespace" . | quote }}
labels:
  {{- include "belay.selector" . | nindent 2 }}
{{- end }}

{{- define "belay.subjects" -}}
- {kind: ServiceAccount, name: {{ include "belay.name" . }}, namespace: {{ include "belay.namespace" . | quote }}}
{{- end }}

{{- define "belay.ports" -}}
{{ merge (deepCopy (.Values.ports | default dict)) (dict "webhook" 8443 "grpc" 7443 "metrics" 9464) | toJson }}
{{- end }}

{{- define "belay.env" -}}
{{- $env := list -}}
{{- with .Values.proxy -}}
  {{- range $name, $url := dict "HTTPS_PROXY" .https "HTTP_PROXY" .http -}}
    {{- if $url }}{{ $env = append $env (dict "name" $name "value" (replace "$" "$$" $url)) }}{{ end -}}
  {{- end -}}
  {{- /* The kubelet puts in the API server's address. */ -}}
  {{- $spared := list "$(KUBERNETES_SERVICE_HOST)" ".svc" ".cluster.local" (replace "$" "$$" (.noProxy | default "")) -}}
  {{- if $env }}{{ $env = append $env (dict "name" "NO_PROXY" "value" (compact $spared | join ",")) }}{{ end -}}
{{- end -}}
{{ concat $env (.Values.env | default list) | toJson }}
{{- end }}

{{- define "belay.args" -}}
{{- $ports := include "belay.ports" . | fromJson -}}
{{- $name := include "belay.name" . -}}
{{- $namespace := include "belay.namespace" . -}}
{{- $args := list "agent" "--state-dir=/var/lib/belay/journal" (print "--webhook-listen=:" (int $ports.webhook))
      (print "--grpc-listen=:" (int $ports.grpc)) (print "--metrics-listen=:" (int $ports.metrics))
      (print "--mode=" .Values.mode) (print "--log-format=" .Values.logFormat)
      (print "--keep-revisions=" (int .Values.journal.keepRevisions))
      (print "--certificate-lifetime=" .Values.certificateLifetime) -}}
{{- if .Values.journal.keySecret }}{{ $args = append $args "--journal-key-file=/etc/belay/key/journal.key" }}{{ end -}}
{{- if (.Values.backup).url -}}
  {{- $args = append $args "--backup-credentials-dir=/etc/belay/backup" -}}
  {{- if .Values.backup.caSecret }}{{ $args = append $args "--backup-ca-file=/etc/belay/backup-ca/ca.crt" }}{{ end -}}
  {{- range $flag := list "url" "endpoint" "region" "label" "interval" -}}
    {{- with get $.Values.backup $flag }}{{ $args = append $args (print "--backup-" $flag "=" .) }}{{ end -}}
  {{- end -}}
  {{- with .Values.backup.keep }}{{ $args = append $args (print "--backup-keep=" (int .)) }}{{ end -}}
{{- end -}}
{{- if not (include "belay.trashFeature" .) }}{{ $args = append $args "--trash=off" -}}
{{- else if (.Values.trash).holdUnjudged }}{{ $args = append $args "--hold-unjudged" }}{{ end -}}
{{- with .Values.helmMemory }}{{ $args = append $args (print "--helm-memory=" (int .)) }}{{ end -}}
{{- if .Values.protectSelf }}{{ $args = append $args "--protect-self" }}{{ end -}}
{{- if .Values.autopilot }}{{ $args = append $args "--autopilot" }}{{ end -}}
{{- $args = append $args (print "--argocd-namespace=" .Values.argocd.namespace) -}}
{{- range .Values.argocd.clusterNames }}{{ $args = append $args (print "--argocd-cluster=" .) }}{{ end -}}
{{- if .Values.argocd.kubeconfigSecret }}{{ $args = append $args "--argocd-kubeconfig=/etc/belay/hub/value" }}{{ end -}}
{{- if include "belay.hosted" . -}}
  {{- with .Values.hosted -}}
    {{- $url := .webhookURL | default (printf "https://%s.%s.svc" $name $namespace) -}}
    {{- $args = append $args (print "--webhook-url=" $url) -}}
    {{- if .apiAddress }}{{ $args = append $args (print "--grpc-advertise=" .apiAddress) }}{{ end -}}
    {{- if .sveltosCluster }}{{ $args = append $args (print "--sveltos-cluster=" .sveltosCluster) -}}
    {{- else }}{{ $args = append $args (print "--kubeconfig=/etc/belay/hosted/" .kubeconfigKey) }}{{ end -}}
  {{- end -}}
{{- else -}}
  {{- $args = concat $args (list (printf "--webhook-service=%s/%s" $namespace $name) "--owner-cluster-role=belay") -}}
  {{- if .Values.features.tunnel }}{{ $args = append $args "--tunnel" }}{{ end -}}
{{- end -}}
{{- /* The kubelet expands $(NAME) in arguments. */ -}}
{{ concat $args .Values.extraArgs | toYaml | replace "$" "$$" }}
{{- end }}
