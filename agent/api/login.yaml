# The API server itself compares a Login with its creator. A webhook could not vouch for that, since whoever can
# read its address can send it a review.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: belay-login
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [belay.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [logins]}
  variables:
    - name: user
      expression: request.userInfo
  validations:
    - expression: >-
        request.operation == 'CREATE' && object.spec.username == variables.user.username &&
        object.spec.?uid.orValue('') == variables.user.?uid.orValue('') &&
        sets.equivalent(object.spec.?groups.orValue([]), variables.user.?groups.orValue([])) &&
        object.spec.?extra.orValue({}) == variables.user.?extra.orValue({}) &&
        !has(object.metadata.finalizers) && !has(object.metadata.annotations) && !has(object.metadata.labels)
      reason: Forbidden
      message: a belay Login must name its own creator
