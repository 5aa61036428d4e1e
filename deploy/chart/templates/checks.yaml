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
{{- with .Values.backup }}
{{- if and .url (not (and .endpoint .credentialsSecret)) }}
{{- fail "backup.url needs backup.endpoint and backup.credentialsSecret" }}
{{- end }}
{{- if and (not .url) (or .endpoint .credentialsSecret) }}
{{- fail "backup.endpoint and backup.credentialsSecret make no backups without backup.url" }}
{{- end }}
{{- if and .url (not $.Values.journal.keySecret) }}
{{- fail "backups need a key that is not on the journal's disk: set journal.keySecret to a Secret whose key `journal.key` holds the running agent's /var/lib/belay/journal/journal.key or, for a first install, the output of `openssl rand -hex 32`. See docs/backups.md" }}
{{- end }}
{{- end }}
