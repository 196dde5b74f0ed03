{{- $component := list . "migration" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "webhooks-admin.name" . }}-migrate
  labels: {{- include "webhooks-admin.labels" $component | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    {{- /* A failed job stays, so that its log can be read. */}}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    {{- include "webhooks-admin.pod" $component | nindent 4 }}
          command: [webhooks-admin, migrate]
      restartPolicy: Never
