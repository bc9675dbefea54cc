# A chat service whose only change for runbrake is the pod's label.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
spec:
  selector:
    matchLabels: {app: support}
  template:
    metadata:
      labels: {app: support, team: support, runbrake/inject: "true"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chat
          image: registry.invalid/your-team/chat:1
          env:
            - {name: LOG_LEVEL, value: info}
            - {name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: openai, key: key}}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
