# kubectl apply -k deploy/kubernetes. See docs/deployment.md for the image and the secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - zipper.yaml
images:
  - name: zipper
    newName: registry.example.com/zipper
    newTag: 0.1.0
# The map's name follows its content, so a change of settings restarts the pod.
configMapGenerator:
  - name: zipper
    files:
      - zipper.toml
