apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deletepermits.belay.dev
spec:
  group: belay.dev
  scope: Namespaced
  names:
    kind: DeletePermit
    plural: deletepermits
    singular: deletepermit
    categories: [belay]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Release, type: string, jsonPath: .spec.release}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Expires, type: string, jsonPath: .spec.expiresAt}
        - {name: Used, type: string, jsonPath: .status.usedAt}
        - {name: Reason, type: string, jsonPath: .spec.reason}
        - {name: Ends, type: string, jsonPath: .status.expiresAt, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            Allows the removal of one release in this namespace, or of some of its data objects. belay never deletes one.
            The annotation belay.dev/revoked, whose value is the reason, ends it for good.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [release, expiresAt]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a DeletePermit cannot be changed; create another
              properties:
                release:
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                namespace:
                  description: The release's namespace, for when that has gone. It counts only in a permit in belay-system.
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                objects:
                  description: When given, the permit covers these objects and not an uninstall.
                  type: array
                  # The API server would otherwise drop a key whose entries are commented out, and so permit the whole release.
                  nullable: true
                  minItems: 1
                  maxItems: 1000
                  items:
                    type: object
                    required: [kind, name]
                    properties:
                      kind: {type: string, minLength: 1, maxLength: 63}
                      namespace: {type: string, maxLength: 63}
                      name: {type: string, minLength: 1, maxLength: 253}
                reason:
                  type: string
                  maxLength: 1024
                expiresAt:
                  type: string
                  format: date-time
            status:
              type: object
              properties:
                state:
                  description: Active, NoRelease, OtherInstall, Used, Expired or Revoked. Only an Active one allows an uninstall.
                  type: string
                message:
                  description: The state as a sentence.
                  type: string
                expiresAt:
                  description: When it expires. That is before spec.expiresAt where a ReleasePolicy limits its length.
                  type: string
                  format: date-time
                acknowledgedAt:
                  description: When the agent journaled it.
                  type: string
                  format: date-time
                incarnation:
                  description: The install of the release that it is bound to, or "none".
                  type: string
                usedAt:
                  type: string
                  format: date-time
                usedFor:
                  description: '"uninstall" once a removal has begun under it, after which it starts no other.'
                  type: string
