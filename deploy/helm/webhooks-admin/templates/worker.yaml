{{- $component := list . "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "webhooks-admin.name" . }}-worker
  labels: {{- include "webhooks-admin.labels" $component | nindent 4 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{- include "webhooks-admin.selector" $component | nindent 6 }}
  template:
    {{- include "webhooks-admin.pod" $component | nindent 4 }}
          command:
            - huey_consumer
            - webhooks_admin.worker.huey
            {{- if gt (int .Values.worker.processes) 1 }}
            - --worker-type=process
            - --workers={{ .Values.worker.processes }}
            {{- end }}
          ports:
            - {name: probe, containerPort: {{ .Values.worker.probePort }}}
          startupProbe:
            httpGet: {path: /healthz, port: probe}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probe}
            timeoutSeconds: 5
            {{- /* A worker that restarts itself for new settings does not answer for a few seconds. */}}
            failureThreshold: 6
      terminationGracePeriodSeconds: {{ .Values.worker.terminationGracePeriodSeconds }}
