{{- with .Values.journal }}
{{- if ne (len (compact (list .storageClassName .existingClaim .ephemeral))) 1 }}
{{- fail "set one of journal.storageClassName, journal.existingClaim and journal.ephemeral; the storage must not come from a release that belay guards" }}
{{- end }}
{{- end }}
{{- if and .Values.hosted.sveltosCluster .Values.hosted.kubeconfigSecret }}
{{- fail "set hosted.sveltosCluster or hosted.kubeconfigSecret, not both" }}
{{- end }}
{{- if and (not (include "belay.hosted" .)) (ne .Release.Namespace "belay-system") }}
{{- fail "install belay with -n belay-system, where the agent looks for its own release; the value `namespace` moves its pod" }}
{{- end }}
{{- if and .Values.autopilot .Values.hostNetwork }}
{{- fail "GKE Autopilot runs no pod on the host's network: unset hostNetwork" }}
{{- end }}
{{- if ne (include "belay.ports" . | fromJson | values | uniq | len) 3 }}
{{- fail "ports.webhook, ports.grpc and ports.metrics must differ" }}
{{- end }}
