# Adds the plugin to Argo CD's repo-server. kustomization.yaml sets the init container's image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      initContainers:
        # With Argo CD's own Helm and Kustomize, the plugin renders what Argo CD would.
        - name: belay-tools
          image: argocd
          command: [cp, /usr/local/bin/helm, /usr/local/bin/kustomize, /tools/]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: belay-tools, mountPath: /tools}
      containers:
        - name: belay
          image: belay
          command: [/var/run/argocd/argocd-cmp-server]
          env:
            - {name: BELAY_HELM, value: /tools/helm}
            - {name: BELAY_KUSTOMIZE, value: /tools/kustomize}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: var-files, mountPath: /var/run/argocd}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            - {name: belay-plugin, mountPath: /home/argocd/cmp-server/config}
            - {name: belay-tools, mountPath: /tools, readOnly: true}
            - {name: belay-tmp, mountPath: /tmp}
            # The repo-server's own container still gets no token.
            - {name: belay-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: belay-plugin, configMap: {name: belay-plugin}}
        - {name: belay-tools, emptyDir: {}}
        - {name: belay-tmp, emptyDir: {}}
        - name: belay-token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
