{{- if .Values.serviceMonitor.enabled }}
{{- $component := list . "web" -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "webhooks-admin.name" . }}
  labels:
    {{- merge (include "webhooks-admin.labels" $component | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  {{- /* This names the job webhooks-admin, as deploy/alerts.yml expects. */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "webhooks-admin.selector" $component | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials:
          name: {{ required "Set serviceMonitor.apiKeySecret.name, because /metrics needs an API key." .Values.serviceMonitor.apiKeySecret.name | quote }}
          key: {{ quote .Values.serviceMonitor.apiKeySecret.key }}
{{- end }}
