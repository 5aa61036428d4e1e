# Red Hat OpenShift AI 2.25. Set the selector to the release that holds the rhods-operator Subscription.
#
# The operator installs the CRDs below as it runs, so nothing in OLM leads to them. Those of Kueue, Argo Workflows,
# the Gateway API's inference extension and app.k8s.io are left out, because other products install them too.
# Remove any other that this cluster has from elsewhere.
apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: openshift-ai
spec:
  selector:
    names: [openshift-ai, openshift-ai-operator, rhods-operator]
  level: Protected
  teardown:
    extraObjects:
      # The operator's webhook refuses the other order.
      - {group: datasciencecluster.opendatahub.io, kind: DataScienceCluster}
      - {group: dscinitialization.opendatahub.io, kind: DSCInitialization}
      - {kind: Namespace, name: redhat-ods-applications}
      - {kind: Namespace, name: redhat-ods-monitoring}
      - {kind: Namespace, name: redhat-ods-operator}
      - {kind: Namespace, name: rhods-notebooks}
    extraCRDs:
      - odhquickstarts.console.openshift.io
      - acceleratorprofiles.dashboard.opendatahub.io
      - hardwareprofiles.dashboard.opendatahub.io
      - odhapplications.dashboard.opendatahub.io
      - odhdocuments.dashboard.opendatahub.io
      - datasciencepipelinesapplications.datasciencepipelinesapplications.opendatahub.io
      - featurestores.feast.dev
      - hardwareprofiles.infrastructure.opendatahub.io
      - jaxjobs.kubeflow.org
      - mpijobs.kubeflow.org
      - mxjobs.kubeflow.org
      - notebooks.kubeflow.org
      - paddlejobs.kubeflow.org
      - pytorchjobs.kubeflow.org
      - scheduledworkflows.kubeflow.org
      - tfjobs.kubeflow.org
      - viewers.kubeflow.org
      - xgboostjobs.kubeflow.org
      - llamastackdistributions.llamastack.io
      - modelregistries.modelregistry.opendatahub.io
      - accounts.nim.opendatahub.io
      - odhdashboardconfigs.opendatahub.io
      - pipelines.pipelines.kubeflow.org
      - pipelineversions.pipelines.kubeflow.org
      - rayclusters.ray.io
      - rayjobs.ray.io
      - rayservices.ray.io
      - clusterstoragecontainers.serving.kserve.io
      - inferencegraphs.serving.kserve.io
      - inferenceservices.serving.kserve.io
      - llminferenceserviceconfigs.serving.kserve.io
      - llminferenceservices.serving.kserve.io
      - predictors.serving.kserve.io
      - servingruntimes.serving.kserve.io
      - trainedmodels.serving.kserve.io
      - guardrailsorchestrators.trustyai.opendatahub.io
      - lmevaljobs.trustyai.opendatahub.io
      - trustyaiservices.trustyai.opendatahub.io
      - appwrappers.workload.codeflare.dev
