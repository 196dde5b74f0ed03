{{- $component := list . "web" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "webhooks-admin.name" . }}-web
  labels: {{- include "webhooks-admin.labels" $component | nindent 4 }}
spec:
  replicas: {{ .Values.web.replicas }}
  selector:
    matchLabels: {{- include "webhooks-admin.selector" $component | nindent 6 }}
  template:
    {{- include "webhooks-admin.pod" $component | nindent 4 }}
          command:
            - webhooks-admin
            - serve
            - "--listen={{ .Values.listenHost }}:{{ .Values.web.port }}"
            - --workers={{ .Values.web.processes }}
          ports:
            - {name: http, containerPort: {{ .Values.web.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ .Values.web.preStopSeconds }}"]
      terminationGracePeriodSeconds: {{ .Values.web.terminationGracePeriodSeconds }}
