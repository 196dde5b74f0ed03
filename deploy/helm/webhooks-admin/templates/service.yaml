{{- $component := list . "web" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "webhooks-admin.name" . }}
  labels: {{- include "webhooks-admin.labels" $component | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "webhooks-admin.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
