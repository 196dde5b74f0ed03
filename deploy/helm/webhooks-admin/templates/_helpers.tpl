{{/* The start of every object's name. It leaves room for the longest suffix within 63 characters. */}}
{{- define "webhooks-admin.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* The templates below take a list of the root context and a component: web, worker or migration. */}}

{{- define "webhooks-admin.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "webhooks-admin.labels" -}}
{{ include "webhooks-admin.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A pod template up to the end of its one container, to which the caller adds the command, ports and probes. */}}
{{- define "webhooks-admin.pod" -}}
{{- $values := (first .).Values -}}
metadata:
  labels:
    {{- merge (include "webhooks-admin.labels" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  {{- /* Otherwise the name of a Service could become a variable that looks like a setting. */}}
  enableServiceLinks: false
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- range $field := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{ $field }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  volumes:
    - name: secrets
      secret:
        secretName: {{ required "Set secret.name to a Secret with database_url, queue_url and secret_key." $values.secret.name | quote }}
        defaultMode: 288  {{- /* 0440 */}}
        items:
          {{- range $setting, $key := $values.secret.keys }}
          - {key: {{ quote $key }}, path: {{ $setting }}}
          {{- end }}
    - name: tmp
      emptyDir: {}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  containers:
    - name: {{ last . }}
      {{- $repository := required "Set image.repository to an image built from deploy/Dockerfile." $values.image.repository }}
      {{- $tag := required "Set image.tag." $values.image.tag }}
      image: {{ printf "%s:%s" $repository $tag | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      resources: {{- (get $values (last .)).resources | default dict | toYaml | nindent 8 }}
      volumeMounts:
        - {name: secrets, mountPath: /run/secrets/webhooks-admin, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      env:
        {{- range $setting, $_ := $values.secret.keys }}
        - {name: WEBHOOKS_{{ upper $setting }}_FILE, value: /run/secrets/webhooks-admin/{{ $setting }}}
        {{- end }}
        {{- range $setting, $value := include "webhooks-admin.settings" . | fromJson }}
        {{- /* Kubernetes would expand $(NAME), and reads $$ as $. */}}
        - {name: WEBHOOKS_{{ upper $setting }}, value: {{ replace "$" "$$" $value | quote }}}
        {{- end }}
        {{- with $values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{/* The settings that a component gets as variables, as a JSON object of strings. */}}
{{- define "webhooks-admin.settings" -}}
{{- $values := (first .).Values -}}
{{- $settings := dict -}}
{{- if and $values.ingress.enabled (not (hasKey $values.secret.keys "public_url")) -}}
  {{- $_ := set $settings "public_url" (printf "https://%s" $values.ingress.host) -}}
{{- end -}}
{{- range $setting, $value := $values.settings -}}
  {{- if or (hasKey $values.secret.keys $setting) (eq $setting "oidc_client_secret") -}}
    {{- fail (printf "Remove settings.%s. It belongs in the Secret, and in secret.keys." $setting) -}}
  {{- else if eq $setting "worker_listen" -}}
    {{- fail "Remove settings.worker_listen, and set worker.probePort instead." -}}
  {{- end -}}
  {{- with include "webhooks-admin.text" $value -}}
    {{- $_ := set $settings $setting . -}}
  {{- end -}}
{{- end -}}
{{- if eq (last .) "worker" -}}
  {{- $_ := set $settings "worker_listen" (printf "%s:%d" $values.listenHost (int $values.worker.probePort)) -}}
{{- end -}}
{{- toJson $settings -}}
{{- end }}

{{/* Any value as the text of a setting. Helm itself would write the number 2097152 as 2.097152e+06. */}}
{{- define "webhooks-admin.text" -}}
{{- if kindIs "slice" . -}}
  {{- range $index, $entry := . }}{{ if $index }}, {{ end }}{{ include "webhooks-admin.text" $entry }}{{ end -}}
{{- else if kindIs "string" . -}}
  {{- . -}}
{{- else if not (kindIs "invalid" .) -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}
