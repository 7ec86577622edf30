apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zipper
spec:
  # Pods start in order, so the history on zipper-0's volume becomes the cluster's.
  replicas: 3
  template:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: zipper
      containers:
        - name: zipper
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - name: nodes
              containerPort: 9465
