apiVersion: v1
kind: Service
metadata:
  {{- include "belay.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # The agent is ready only once the API server has reached it through this Service.
  publishNotReadyAddresses: true
  selector:
    {{- include "belay.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: grpc, port: {{ (include "belay.ports" . | fromJson).grpc | int }}, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
