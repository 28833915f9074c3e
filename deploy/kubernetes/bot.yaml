# The bot's home, with the data folder and `.ssh`. The volume must support idmapped mounts, as ext4
# and XFS do and NFS does not.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: forkbot-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# Two bots would answer each message twice. Unlike a Deployment, a StatefulSet starts a pod only
# once the last one is known to be gone.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: forkbot
spec:
  replicas: 1
  serviceName: forkbot
  # Otherwise a pod that bad settings keep from becoming ready would block the next change.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: bot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: forkbot, app.kubernetes.io/component: bot}
    spec:
      serviceAccountName: forkbot
      enableServiceLinks: false
      hostUsers: false
      # The bot takes up to 15 s to save its runs, and then deletes its pods.
      terminationGracePeriodSeconds: 60
      initContainers:
        # A new volume is root's. `fsGroup` would open every file to the group, and change the modes
        # that checkpoints record. This root is only that of the pod's user namespace.
        - name: own-home
          image: forkbot
          command: [install, -d, -o, "1000", -g, "1000", -m, "700", /home/forkbot]
          workingDir: /
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_READ_SEARCH, FOWNER]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /home/forkbot}
      containers:
        - name: forkbot
          image: forkbot
          workingDir: /home/forkbot
          env:
            - name: FORKBOT_CONFIG
              value: /etc/forkbot/forkbot.toml
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - secretRef: {name: forkbot-tokens}
          ports:
            - {name: sessions, containerPort: 7420}
            - {name: doctor, containerPort: 7421}
            - {name: monitor, containerPort: 9420}
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1Gi}
            limits: {memory: 4Gi}
          # The bot starts sandboxes too, to verify checkpoints among other things.
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # With parts of /proc covered, the kernel refuses a sandbox a /proc of its own.
            procMount: Unmasked
            # The default profiles refuse new namespaces and mounts.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          # /healthz answers 503 while a platform is away, and the bot reconnects by itself. So only
          # the lack of any answer restarts it, which `httpGet` cannot express.
          livenessProbe:
            exec: &answers
              command: [curl, -sS, --noproxy, "*", --max-time, "15", "127.0.0.1:9420/healthz"]
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          # After a failure, container-start first waits for up to two minutes.
          startupProbe:
            exec: *answers
            periodSeconds: 2
            timeoutSeconds: 20
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: home, mountPath: /home/forkbot}
            - {name: settings, mountPath: /etc/forkbot, readOnly: true}
            # container-start notes the last start here, so it must outlast the container.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: forkbot-home}
        - name: settings
          configMap: {name: forkbot-settings}
        - name: tmp
          emptyDir: {}
