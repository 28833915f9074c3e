# These hold only if the cluster's network plugin enforces NetworkPolicy.
#
# A session pod dials the bot's address, and its downloads go through the bot, so it needs no DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: forkbot-sessions
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: session}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: bot}
      ports:
        - port: 7420 # `kubernetes.port`, for `serve`
        - port: 7421 # the next one, for `doctor`
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: forkbot-bot
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: bot}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: session}
      ports:
        - port: 7420
        - port: 7421
    # Prometheus may run in any namespace.
    - from:
        - namespaceSelector: {}
      ports:
        - port: 9420
