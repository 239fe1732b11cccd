# Needs Kubernetes 1.28, the image of deploy/Dockerfile, the topics payments and alerts, and a secret:
#   kubectl create secret generic streamdet --from-literal=STREAMDET_TOKEN=... --from-literal=KAFKA_BROKERS=...
apiVersion: v1
kind: ConfigMap
metadata: {name: streamdet}
data:
  streamdet.toml: |
    [source]
    bootstrap_servers = "${KAFKA_BROKERS}"
    topic = "payments"
    shard = "${ORDINAL}/${SHARDS}"

    [fields]
    id = "id"
    time = "time"
    entity = "card"

    [features]
    amount = { field = "amount", abs = true }
    versus_card = { field = "amount", abs = true, ratio_to = "mean" }

    [window]
    scope = "partition"

    [distance]
    fraction = 0.998
    min_neighbors = 5
    delay = "1d"

    [lof]

    [audit]
    every = "1h"

    [[sink]]
    type = "kafka"
    topic = "alerts"

    [state]
    dir = "/var/lib/streamdet/state"

    [http]
    listen = "0.0.0.0:9464"
    token = "${STREAMDET_TOKEN}"
---
apiVersion: v1
kind: Service
metadata: {name: streamdet, labels: {app: streamdet}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a pod that is not ready must still be scraped
  selector: {app: streamdet}
  ports: [{name: http, port: 9464}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: streamdet}
spec:
  replicas: 3  # the same as SHARDS; docs/scaling.md says how to change them
  serviceName: streamdet
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: streamdet}}
  template:
    metadata:
      labels: {app: streamdet}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamdet
          image: streamdet:0.1.0
          envFrom: [{secretRef: {name: streamdet}}]
          env:
            - {name: SHARDS, value: "3"}
            - name: ORDINAL
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          ports: [{name: http, containerPort: 9464}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamdet}
            - {name: config, mountPath: /etc/streamdet, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: streamdet}}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
