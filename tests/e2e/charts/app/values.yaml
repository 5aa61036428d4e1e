# Stored in the ConfigMap RELEASE, which is always there.
message: first
# Each entry adds the ConfigMap RELEASE-ENTRY.
configMaps: []
deployment: true
# The claim RELEASE-data.
pvc: false
# Another name for that claim.
claimName: ""
# Marks the claim helm.sh/resource-policy=keep.
keep: false
# A StatefulSet, whose controller makes the claim data-RELEASE-0.
statefulSet: false
# The CRD widgets.RELEASE.example.com, as a template.
crd: false
# A ValidatingWebhookConfiguration that matches no request.
webhook: false
# A Secret RELEASE-password, which only an upgrade leaves as it is.
password: false
# The name of a ClusterRole.
clusterRole: ""
# A Service that the API server rejects, after the ConfigMaps, the claim and the CRD are applied.
broken: false
# Hook event to kind, such as {pre-delete: Job}; each is named RELEASE-EVENT.
# With no nodes a Job never finishes. A ConfigMap finishes at once.
hooks: {}
