# kubectl apply -k deploy/kubernetes-cluster: an owner and two standbys. See docs/cluster.md.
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
