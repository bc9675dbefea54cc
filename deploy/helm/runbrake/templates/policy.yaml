{{- $policy := required "give the config as --set-file policy=policy.yaml" .Values.policy }}
{{- range include "runbrake.allNamespaces" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: runbrake-policy
  namespace: {{ quote . }}
  labels: {{- include "runbrake.labels" $ | nindent 4 }}
data: {{- dict "policy.yaml" $policy | toYaml | nindent 2 }}
{{- with $.Values.priceList }}
binaryData: {{- dict "prices.json.gz" . | toYaml | nindent 2 }}
{{- end }}
{{- end }}
