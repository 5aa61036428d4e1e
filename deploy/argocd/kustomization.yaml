# List this folder under `components` in the kustomization that installs Argo CD, and set the image `belay` there.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
configMapGenerator:
  - name: belay-plugin
    files: [plugin.yaml]
patches:
  - path: repo-server-patch.yaml
replacements:
  - source:
      kind: Deployment
      name: argocd-repo-server
      fieldPath: spec.template.spec.containers.[name=argocd-repo-server].image
    targets:
      - select: {kind: Deployment, name: argocd-repo-server}
        fieldPaths: ["spec.template.spec.initContainers.[name=belay-tools].image"]
