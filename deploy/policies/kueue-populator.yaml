# What the chart's post-install Job applies, for releases that were installed before belay's agent.
# Each uses the next. Change the first name if you set kueuePopulator.config.clusterQueue.name.
apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: kueue-populator
spec:
  selector:
    charts: [kueue-populator]
  teardown:
    extraObjects:
      - {group: kueue.x-k8s.io, kind: ClusterQueue, name: cluster-queue}
      - {group: kueue.x-k8s.io, kind: ResourceFlavor, name: tas-gpu-default}
      - {group: kueue.x-k8s.io, kind: Topology, name: default}
