apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/instance: {{ .Release.Name }}}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: {{ .Values.whenDeleted }}}
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/instance: {{ .Release.Name }}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 2
      securityContext: {runAsUser: 26, runAsGroup: 26}
      containers:
        - name: postgres
          image: localhost/postgresql:15
          env:
            - {name: PGDATA, value: /data/postgres}
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ .Release.Name }}, key: password}
          command:
            - sh
            - -ec
            - |
              # Only an empty disk takes its password from the Secret.
              if [ ! -d "$PGDATA" ]; then
                rm -rf /data/new
                echo "$PASSWORD" >/tmp/password
                initdb /data/new --auth scram-sha-256 --pwfile /tmp/password --no-sync --wal-segsize 1
                echo "host all all all scram-sha-256" >/data/new/pg_hba.conf
                mv /data/new "$PGDATA"
              fi
              exec postgres -h 0.0.0.0 -k /tmp -c fsync=off -c shared_buffers=8MB
          readinessProbe:
            tcpSocket: {port: 5432}
            periodSeconds: 1
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
