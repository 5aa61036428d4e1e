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
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Level, type: string, jsonPath: .spec.level}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Releases, type: integer, jsonPath: .status.matchedReleases}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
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
                  # The API server would otherwise drop a key whose entries are commented out, and so select every release.
                  properties:
                    namespaces:
                      type: array
                      nullable: true
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                    names:
                      type: array
                      nullable: true
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                    charts:
                      type: array
                      nullable: true
                      minItems: 1
                      maxItems: 256
                      items: {type: string, minLength: 1, maxLength: 253}
                level:
                  description: >-
                    Replaces the level that belay would choose. Below Protected, data objects are not guarded. A release
                    in belay-system is guarded only by a policy whose selector.namespaces names belay-system literally.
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
                      group:
                        description: The API group with no version, such as apps. It is empty for the core group.
                        type: string
                        maxLength: 253
                      kind:
                        description: As in a manifest, such as ConfigMap.
                        type: string
                        minLength: 1
                        maxLength: 63
                trash:
                  description: >-
                    What becomes of a Protected release's volume that loses its claim. Where policies disagree, the one
                    that keeps it longer wins.
                  type: object
                  properties:
                    enabled:
                      description: When false, the volume is reclaimed at once, as its reclaim policy says. The default is true.
                      type: boolean
                    keepFor:
                      description: >-
                        How long the volume is kept, from 1s to 3650d, such as 90s, 12h, 1h30m, 7d or 1d12h. The default
                        is 3d.
                      type: string
                      maxLength: 40
                      pattern: ^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$
                      x-kubernetes-validations:
                        # Rules run even when the pattern has failed. Nine digits cannot overflow.
                        - rule: >-
                            self.matches('^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$') &&
                            self.matches('[1-9]') &&
                            int('0' + self.find('[0-9]+d').replace('d', '')) * 86400 +
                            int('0' + self.find('[0-9]+h').replace('h', '')) * 3600 +
                            int('0' + self.find('[0-9]+m').replace('m', '')) * 60 +
                            int('0' + self.find('[0-9]+s').replace('s', '')) <= 3650 * 86400
                          message: must be from 1s to 3650d, in whole numbers and in the order d, h, m, s, such as 90s, 1h30m or 7d
                permits:
                  description: Limits on the DeletePermits of the selected releases.
                  type: object
                  properties:
                    maxDuration:
                      description: >-
                        A permit expires this long after it was first created, at the latest, such as 30m, 12h or 7d.
                        Where policies disagree, the shortest wins. There is no limit by default.
                      type: string
                      maxLength: 40
                      pattern: ^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$
                      x-kubernetes-validations:
                        # Rules run even when the pattern has failed. Nine digits cannot overflow.
                        - rule: >-
                            self.matches('^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$') &&
                            self.matches('[1-9]') &&
                            int('0' + self.find('[0-9]+d').replace('d', '')) * 86400 +
                            int('0' + self.find('[0-9]+h').replace('h', '')) * 3600 +
                            int('0' + self.find('[0-9]+m').replace('m', '')) * 60 +
                            int('0' + self.find('[0-9]+s').replace('s', '')) <= 3650 * 86400
                          message: must be from 1s to 3650d, in whole numbers and in the order d, h, m, s, such as 90s, 1h30m or 7d
                teardown:
                  description: What a delete cannot learn from the cluster. See docs/teardown.md.
                  type: object
                  properties:
                    hookDeadlineSeconds:
                      description: How long each delete hook may take. It replaces the hook's activeDeadlineSeconds.
                      type: integer
                      minimum: 1
                      maximum: 43200
                    hookBackoffLimit:
                      description: How often a delete hook's Job is tried again. It replaces the Job's backoffLimit.
                      type: integer
                      minimum: 0
                      maximum: 100
                    skipUnrunnableHooks:
                      description: As --skip-unrunnable-hooks.
                      type: boolean
                    crds:
                      description: As --crds.
                      type: boolean
                    namespaces:
                      description: As --namespaces.
                      type: boolean
                    unattended:
                      description: The agent runs the teardown in place of an engine's authorised uninstall.
                      type: boolean
                    extraObjects:
                      description: More objects of the release. Each entry's are gone before the next one's are deleted.
                      type: array
                      maxItems: 256
                      items:
                        type: object
                        required: [kind]
                        properties:
                          group: {type: string, maxLength: 253}
                          kind: {type: string, minLength: 1, maxLength: 63}
                          namespace: {type: string, minLength: 1, maxLength: 63}
                          name: {type: string, minLength: 1, maxLength: 253}
                          labelSelector: {type: string, minLength: 1, maxLength: 1024}
                        x-kubernetes-validations:
                          - rule: has(self.name) || has(self.labelSelector) || has(self.group) && self.group.contains('.') && !self.group.endsWith('.k8s.io')
                            message: a built-in kind needs a name or a labelSelector
                    extraCRDs:
                      description: The names of CRDs that the release's operator installs as it runs.
                      type: array
                      maxItems: 1024
                      items: {type: string, minLength: 1, maxLength: 253}
            status:
              description: What the policy matches in this cluster. The agent keeps it up to date.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                state:
                  description: >-
                    Valid; Unmatched when the policy or one of its entries matches nothing now; or Invalid when an entry
                    can never match. The other entries apply in any state.
                  type: string
                message:
                  description: The first problem, if there is one.
                  type: string
                matchedReleases:
                  description: How many installed releases the selector matches.
                  type: integer
                releases:
                  description: The first 100 of them, as NAMESPACE/NAME.
                  type: array
                  items: {type: string}
                dataKinds:
                  description: Those of spec.dataKinds that the cluster serves.
                  type: array
                  items:
                    type: object
                    properties:
                      group: {type: string}
                      kind: {type: string}
                problems:
                  description: The first 100 entries that match nothing.
                  type: array
                  items:
                    type: object
                    properties:
                      field: {type: string}
                      reason:
                        description: InvalidName, InvalidKind, NoRelease or UnknownKind.
                        type: string
                      message: {type: string}
