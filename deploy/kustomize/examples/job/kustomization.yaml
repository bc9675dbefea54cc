apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - job.yaml
components:
  - ../../sidecar
images:
  - name: registry.invalid/runbrake
    newName: registry.invalid/your-team/runbrake    # the image that you built and pushed
    newTag: "1"
configMapGenerator:
  - name: runbrake-policy
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}          # so an edit is reloaded, and no pod restarts
