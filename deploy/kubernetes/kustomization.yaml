apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml, kv.yaml, sql.yaml]
images:
  # Where you pushed the image that deploy/Dockerfile builds.
  - {name: copra, newName: registry.example.com/copra, newTag: 0.1.0}
