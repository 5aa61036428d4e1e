# A fleet.yaml for a folder that also holds the chart. Every cluster starts in audit mode, and enforces once it
# is labelled belay.dev/mode=enforce.
defaultNamespace: belay-system
# When Fleet drops every bundle of a cluster, belay must stay to guard the others.
keepResources: true
helm:
  chart: ./chart
  releaseName: belay
  values:
    mode: audit
    protectSelf: true
    journal:
      storageClassName: local-path
targetCustomizations:
  - name: enforcing
    clusterSelector:
      matchLabels:
        belay.dev/mode: enforce
    helm:
      values:
        mode: enforce
