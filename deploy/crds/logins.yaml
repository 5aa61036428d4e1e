apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logins.belay.dev
spec:
  group: belay.dev
  scope: Namespaced
  names:
    kind: Login
    plural: logins
    singular: login
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            Tells belay's agent who a caller is whose credentials only an access proxy knows. The admission policy
            belay-login lets one be created only with its creator's own identity, and the agent deletes it on use.
          type: object
          required: [spec]
          properties:
            spec:
              description: The userInfo of the caller's SelfSubjectReview.
              type: object
              required: [username]
              properties:
                username: {type: string, minLength: 1}
                uid: {type: string}
                groups: {type: array, items: {type: string}}
                extra: {type: object, additionalProperties: {type: array, items: {type: string}}}
