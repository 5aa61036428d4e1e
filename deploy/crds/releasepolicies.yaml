apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: releasepolicies.belay.dev
spec:
  group: belay.dev
  scope: Cluster
  names:
    kind: ReleasePolicy
    plural: releasepolicies
    singular: releasepolicy
    categories: [belay]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Level, type: string, jsonPath: .spec.level}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Changes how belay treats the releases that it selects. Where policies disagree, the one that keeps more wins.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [selector]
              properties:
                selector:
                  description: Each list that is given must have a match, and {} selects every release. Entries may hold * and ?.
                  type: object
                  properties:
                    namespaces:
                      type: array
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                    names:
                      type: array
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                    charts:
                      type: array
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                level:
                  description: Replaces the level that belay would choose. Below Protected, data objects are not guarded.
                  type: string
                  enum: [Protected, Managed, Observed]
                autoRepair:
                  description: When false, the agent mends a stuck release only on request. The default is true.
                  type: boolean
                autoRollback:
                  description: >-
                    When true, the agent rolls a failed upgrade back to the last good revision of the same app version,
                    once no engine is going to try again. The default is false.
                  type: boolean
                letGoOrphans:
                  description: >-
                    When true, and an engine tries to uninstall a Protected release that it no longer wants, the agent
                    deletes Helm's records and leaves the objects running. The default is false.
                  type: boolean
                dataKinds:
                  description: More kinds that count as data. The kind * stands for every object.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    required: [kind]
                    properties:
                      group: {type: string, maxLength: 253}
                      kind: {type: string, minLength: 1, maxLength: 63}
