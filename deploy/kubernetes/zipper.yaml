apiVersion: v1
kind: Service
metadata:
  name: zipper
  labels:
    app.kubernetes.io/name: zipper
spec:
  clusterIP: None
  # The history and the metrics stay reachable while Kafka is not.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: zipper
  ports:
    - name: http
      port: 9464
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zipper
  labels:
    app.kubernetes.io/name: zipper
spec:
  # ../kubernetes-cluster adds more nodes.
  replicas: 1
  serviceName: zipper
  selector:
    matchLabels:
      app.kubernetes.io/name: zipper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zipper
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time to finish the backup. A kill loses nothing that is on the volume.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: zipper
          image: zipper
          args: [run]
          envFrom:
            - secretRef:
                name: zipper
          ports:
            - name: http
              containerPort: 9464
          # zipper listens once it has recovered, and a replay of the deltas can take long.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 2Gi }
            # Twice `memory` in zipper.toml, which budgets only caches and buffers.
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /var/lib/zipper }
            - { name: config, mountPath: /etc/zipper, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: zipper
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
