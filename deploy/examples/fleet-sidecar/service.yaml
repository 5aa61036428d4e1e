apiVersion: v1
kind: Service
metadata: {name: belay, namespace: cattle-fleet-system}
spec:
  selector: {app: fleet-agent}
  publishNotReadyAddresses: true
  ports:
    - {name: webhook, port: 443, targetPort: 8443}
    - {name: grpc, port: 7443}
    - {name: metrics, port: 9464}
