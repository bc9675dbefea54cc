# For a pod with the label `runbrake/bedrock: "true"`. See docs/clouds.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: runbrake-agent
          env:
            - {name: AWS_ENDPOINT_URL_BEDROCK_RUNTIME, value: $(RUNBRAKE_URL)/bedrock, valueFrom: null}
            - {name: ANTHROPIC_BEDROCK_BASE_URL, value: $(RUNBRAKE_URL)/bedrock, valueFrom: null}
