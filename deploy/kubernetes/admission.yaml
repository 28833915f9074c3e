# The namespace's Pod Security level would let the bot's account create any pod, and so take over a
# node. This holds it to pods like a session's, which the NetworkPolicy then covers too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: forkbot-sessions
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: made-by-the-bot
      expression: request.userInfo.username == "system:serviceaccount:" + request.namespace + ":forkbot"
  validations:
    # Kubernetes allows such a pod none of the host's namespaces.
    - expression: "!object.spec.?hostUsers.orValue(true)"
      message: A session's pod needs a user namespace of its own.
    - expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(each,
          !each.?securityContext.?privileged.orValue(false)
          && each.?ports.orValue([]).all(port, !has(port.hostPort)))
      message: A session's pod may not be privileged, or take a port of its node.
    # A cloud's or a mesh's webhook may add a token as a projected volume.
    - expression: object.spec.?volumes.orValue([]).all(each, has(each.emptyDir) || has(each.projected))
      message: A session's pod may have no volume of a node or of a claim.
    - expression: >-
        object.metadata.?labels[?"app.kubernetes.io/name"].orValue("") == "forkbot"
        && object.metadata.?labels[?"app.kubernetes.io/component"].orValue("") == "session"
      message: A session's pod needs the labels that its NetworkPolicy selects.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: forkbot-sessions
spec:
  policyName: forkbot-sessions
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {app.kubernetes.io/name: forkbot}
