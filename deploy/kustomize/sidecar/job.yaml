# A Job's pod is one trajectory.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: runbrake-agent
          env:
            - {name: RUNBRAKE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: RUNBRAKE_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: RUNBRAKE_URL, value: "http://127.0.0.1:4100/t/$(RUNBRAKE_POD_NAME).$(RUNBRAKE_POD_UID)"}
