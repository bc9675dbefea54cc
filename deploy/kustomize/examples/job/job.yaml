# A batch agent whose only change for runbrake is the pod's label.
apiVersion: batch/v1
kind: Job
metadata:
  name: research
spec:
  backoffLimit: 0    # each retry is a new pod, and so a new trajectory with its limits afresh
  template:
    metadata:
      labels: {team: research, runbrake/inject: "true"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: researcher
          image: registry.invalid/your-team/researcher:1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
