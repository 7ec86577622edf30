# kubectl apply -k deploy/kubernetes-cluster: three nodes that share the shards. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - disruptions.yaml
patches:
  - path: nodes.yaml
configMapGenerator:
  - name: zipper
    behavior: replace
    files:
      - zipper.toml
