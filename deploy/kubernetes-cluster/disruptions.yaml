apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zipper
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: zipper
