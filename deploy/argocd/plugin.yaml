# An Application uses it with spec.source.plugin.name: belay. docs/argocd.md has the details.
apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: belay
spec:
  generate:
    command: [belay, argocd, generate]
    args:
      - --argocd-namespace=argocd
      # To fail a render that drops data, name the agent of the cluster that the Applications deploy to:
      # - --agent=belay.belay-system.svc:7443
      - --if-unreachable=fail
  parameters:
    static:
      - name: valueFiles
        title: Values files
        tooltip: Paths in the repository. Later ones win.
        collectionType: array
      - name: values
        title: Values
        tooltip: YAML. It wins over the files.
      - name: set
        title: Helm parameters
        tooltip: As helm --set.
        collectionType: map
      - name: setString
        title: Helm string parameters
        tooltip: As helm --set-string.
        collectionType: map
      - name: setFile
        title: Helm file parameters
        tooltip: As helm --set-file, with paths in the repository.
        collectionType: map
      - name: releaseName
        title: Release name
        tooltip: The default is the Application's name.
      - name: namespace
        title: Release namespace
        tooltip: The default is the destination's.
      - name: kubeVersion
        title: Kubernetes version
        tooltip: The default is the destination's.
      - name: apiVersions
        title: API versions
        tooltip: The default is what the destination serves.
        collectionType: array
      - name: ignoreMissingValueFiles
        title: Ignore missing values files
        itemType: boolean
        string: "false"
      - name: skipCrds
        title: Leave out the chart's crds/ folder
        itemType: boolean
        string: "false"
      - name: skipTests
        title: Leave out the chart's tests
        itemType: boolean
        string: "false"
      - name: skipSchemaValidation
        title: Do not check values against the chart's schema
        itemType: boolean
        string: "false"
      - name: recurse
        title: Read subfolders
        tooltip: For a folder of plain manifests.
        itemType: boolean
        string: "false"
      - name: syncWaves
        title: Add sync waves
        itemType: boolean
        string: "true"
      - name: confirm
        title: Add Prune=confirm and Delete=confirm to data objects
        itemType: boolean
        string: "true"
      - name: dataKinds
        title: More kinds that hold data
        tooltip: Kind or Kind.group, such as Cluster.postgresql.cnpg.io.
        collectionType: array
