# Adds runbrake to each Deployment and Job that is not labelled `runbrake/inject: "false"`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  # A merge finds a container by its name, so the first one is called `runbrake-agent` until the last patch.
  - target: {kind: Deployment|Job, labelSelector: runbrake/inject!=false}
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/agentName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: runbrake-agent}
  - target: {kind: Deployment|Job, labelSelector: runbrake/inject!=false}
    path: sidecar.yaml
  - target: {kind: Job, labelSelector: runbrake/inject!=false}
    path: job.yaml
  - target: {kind: Deployment|Job, labelSelector: runbrake/inject!=false}
    patch: |
      - {op: move, from: /spec/agentName, path: /spec/template/spec/containers/0/name}
