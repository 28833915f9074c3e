apiVersion: v1
kind: Namespace
metadata:
  name: forkbot
  labels:
    app.kubernetes.io/name: forkbot # for admission.yaml
    # No pod here is privileged, but `baseline` refuses the unconfined seccomp and AppArmor profiles
    # that bubblewrap needs. Whoever else may create pods here can take over a node, so keep the
    # namespace for forkbot alone.
    pod-security.kubernetes.io/enforce: privileged
---
# Room for the bot and 60 session pods of the default size. Further threads wait.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: forkbot
spec:
  hard:
    pods: "61"
    requests.cpu: "16"
    requests.memory: 61Gi
    requests.ephemeral-storage: 241Gi
