# Puts the agent into fleet-agent's pod, under that pod's account. docs/install.md gives the limits.
#   kubectl apply -f service.yaml
#   kubectl patch deployment fleet-agent -n cattle-fleet-system --patch-file patch.yaml
spec:
  template:
    spec:
      containers:
        - name: belay
          image: belay:0.1.0
          args:
            - agent
            - --state-dir=/var/lib/belay/journal
            - --webhook-service=cattle-fleet-system/belay
            - --webhook-listen=:8443
            - --grpc-listen=:7443
            - --metrics-listen=:9464
            - --tunnel
            - --protect-self
          # No readiness probe: the pod's readiness is Fleet's.
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: belay-state, mountPath: /var/lib/belay}
            - {name: belay-tmp, mountPath: /tmp}
      volumes:
        - {name: belay-state, emptyDir: {}}
        - {name: belay-tmp, emptyDir: {}}
