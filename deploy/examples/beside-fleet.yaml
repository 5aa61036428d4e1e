# Values for an agent in Fleet's namespace. It outlives fleet-agent's restarts and re-imports.
#   helm install belay deploy/chart -n belay-system --create-namespace -f beside-fleet.yaml
namespace: cattle-fleet-system
protectSelf: true
journal:
  storageClassName: local-path
