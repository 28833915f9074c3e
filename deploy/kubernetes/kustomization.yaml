# For `kubectl apply -k deploy/kubernetes`. The tokens come from a Secret that you make yourself:
#   kubectl -n forkbot create secret generic forkbot-tokens --from-env-file .env
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: forkbot

resources:
  - namespace.yaml
  - access.yaml
  - admission.yaml
  - bot.yaml
  - network.yaml

# Build it from deploy/Dockerfile, and name it in forkbot.toml too.
images:
  - name: forkbot
    newName: registry.example.com/forkbot
    newTag: "1"

# The ConfigMap's name changes with the file, so applying new settings restarts the bot.
configMapGenerator:
  - name: forkbot-settings
    files: [forkbot.toml]
