{{- define "runbrake.labels" -}}
app.kubernetes.io/name: runbrake
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Where the agents run, as JSON. */}}
{{- define "runbrake.namespaces" -}}
{{ .Values.namespaces | default (list .Release.Namespace) | uniq | toJson }}
{{- end }}

{{/* The same, and the console's. */}}
{{- define "runbrake.allNamespaces" -}}
{{ append .Values.namespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "runbrake.hasConsole" -}}
{{ if and .Values.console.enabled (ne .Values.store.kind "sqlite") }}true{{ end }}
{{- end }}

{{/* files/sidecar.yaml with the release's values, as JSON. */}}
{{- define "runbrake.sidecar" -}}
{{- $sidecar := .Files.Get "files/sidecar.yaml" | fromYaml }}
{{- $container := $sidecar.container }}
{{- $_ := set $container "image" (required "set image to the one that you built and pushed" .Values.image) }}
{{- $_ = mergeOverwrite $container.resources .Values.sidecar.resources }}
{{- $given := merge (dict "RUNBRAKE_ADMIN" (printf "%s:4101" .Values.adminHost)) .Values.sidecar.env }}
{{- $env := list }}
{{- range $container.env }}
{{- if not (hasKey $given .name) }}{{ $env = append $env . }}{{ end }}
{{- end }}
{{- range $name, $value := $given }}
{{- $env = append $env (dict "name" $name "value" (toString $value)) }}
{{- end }}
{{- $_ = set $container "env" $env }}
{{- with .Values.store.tlsSecret }}
{{- $mount := dict "name" "runbrake-tls" "mountPath" "/etc/runbrake/tls" "readOnly" true }}
{{- $_ = set $container "volumeMounts" (append $container.volumeMounts $mount) }}
{{- $_ = set $sidecar "volumes" (append $sidecar.volumes (dict "name" $mount.name "secret" (dict "secretName" .))) }}
{{- end }}
{{- $ofClouds := include "runbrake.cloudVariables" . | fromJsonArray }}
{{- /* ADK reads the Gemini API's variable on Vertex too, so it leads there unless it has an upstream of its own. */}}
{{- $hasGemini := hasKey ((fromYaml .Values.policy).upstreams | default dict) "gemini" }}
{{- range $vertex := $ofClouds }}
{{- range $sidecar.agent }}
{{- $isThePair := and (eq $vertex.name "GOOGLE_VERTEX_BASE_URL") (eq .name "GOOGLE_GEMINI_BASE_URL") }}
{{- if and $isThePair (or (not $hasGemini) (hasPrefix (print .value "/") $vertex.value)) }}
{{- $_ = set . "value" $vertex.value }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ = set $sidecar "agent" (concat $sidecar.agent $ofClouds) }}
{{- toJson $sidecar }}
{{- end }}

{{/* The agent's variables for the config's upstreams on Bedrock and Vertex, as JSON. */}}
{{- define "runbrake.cloudVariables" -}}
{{- $config := fromYaml .Values.policy }}
{{- if and $config.Error (regexMatch "(?i)bedrock|aiplatform" .Values.policy) }}
{{- fail "Helm cannot read policy as YAML, so the agents would go round runbrake to the cloud: run `runbrake check` on it" }}
{{- end }}
{{- $paths := dict }}
{{- range $name, $upstream := $config.upstreams }}
{{- $kind := toString $upstream.kind | lower }}
{{- $url := toString $upstream.url | urlParse }}
{{- $isVertex := or (contains "aiplatform" $url.host) (hasKey ($upstream.auth | default dict) "google") }}
{{- /* A merge keeps what is there, so the first upstream wins. */}}
{{- if eq $kind "bedrock" }}
{{- if eq $name "bedrock" }}{{ $paths = omit $paths "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" "ANTHROPIC_BEDROCK_BASE_URL" }}{{ end }}
{{- $paths = merge $paths (dict "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" $name "ANTHROPIC_BEDROCK_BASE_URL" $name) }}
{{- else if and $isVertex (eq $kind "anthropic") }}
{{- $version := ternary "/v1" "" (empty (trimAll "/" $url.path)) }}
{{- $paths = merge $paths (dict "ANTHROPIC_VERTEX_BASE_URL" (print $name $version)) }}
{{- else if and $isVertex (eq $kind "gemini") }}
{{- $paths = merge $paths (dict "GOOGLE_VERTEX_BASE_URL" (print $name "/aiplatform.googleapis.com")) }}
{{- end }}
{{- end }}
{{- $variables := list }}
{{- range list "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" "ANTHROPIC_BEDROCK_BASE_URL" "ANTHROPIC_VERTEX_BASE_URL" "GOOGLE_VERTEX_BASE_URL" }}
{{- if hasKey $paths . }}
{{- $variables = append $variables (dict "name" . "value" (print "$(RUNBRAKE_URL)/" (get $paths .))) }}
{{- end }}
{{- end }}
{{- toJson $variables }}
{{- end }}

{{/* A value as a CEL literal. The members of one must all have the same type, so each is wrapped in dyn(). */}}
{{- define "runbrake.cel" -}}
{{- $members := list }}
{{- if kindIs "map" . }}
{{- range $key, $value := . }}
{{- $members = append $members (printf "%s: dyn(%s)" (toJson $key) (include "runbrake.cel" $value)) }}
{{- end }}
{{- printf "{%s}" (join ", " $members) }}
{{- else if kindIs "slice" . }}
{{- range . }}{{ $members = append $members (printf "dyn(%s)" (include "runbrake.cel" .)) }}{{ end }}
{{- printf "[%s]" (join ", " $members) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}
