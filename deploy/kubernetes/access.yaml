# Only the bot has this account. Session pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: forkbot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: forkbot
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: forkbot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: forkbot
subjects:
  - kind: ServiceAccount
    name: forkbot
