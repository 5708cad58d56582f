{{- $opensDevices := and .Values.rdma.enabled (not .Values.rdma.resourceName) -}}
{{- $httpPort := int .Values.httpPort -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: shuffled
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *labels
      annotations:
        checksum/settings: {{ include "shuffled.settings" . | sha256sum | quote }}
        {{- if $httpPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote $httpPort }}
        prometheus.io/path: /metrics
        {{- end }}
    spec:
      # Peers dial the node's own addresses, and leases follow clients' processes.
      hostNetwork: true
      hostPID: true
      automountServiceAccountToken: false
      # A stop syncs the outputs.
      terminationGracePeriodSeconds: 600
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      containers:
        - name: shuffled
          image: {{ required "set `image` to one that was built from the Containerfile" .Values.image | quote }}
          args:
            - --config=/etc/shuffled/settings/shuffled.json
            {{- if not .Values.settings.listen }}
            - --listen=$(NODE_IP)
            {{- end }}
            {{- if $httpPort }}
            # The brackets are for IPv6, and do no harm to IPv4.
            - --http=[$(NODE_IP)]:{{ $httpPort }}
          ports:
            - {name: http, containerPort: {{ $httpPort }}}
            {{- end }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $opensDevices }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # It lifts the memlock limit, which a pod cannot set.
              add: [IPC_LOCK]
            {{- end }}
          resources:
            requests: {{ toJson .Values.requests }}
            {{- if and .Values.rdma.enabled .Values.rdma.resourceName }}
            limits:
              {{ quote .Values.rdma.resourceName }}: 1
            {{- end }}
          startupProbe:
            exec: &status
              command: [shuffle-ctl, status]
            timeoutSeconds: 10
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            exec: *status
            timeoutSeconds: 10
          readinessProbe:
            {{- if $httpPort }}
            httpGet: {path: /readyz, port: http}
            {{- else }}
            exec:
              command: [shuffle-ctl, wait, --ready, --timeout, "1"]
            {{- end }}
            timeoutSeconds: 10
          volumeMounts:
            - {name: settings, mountPath: /etc/shuffled/settings, readOnly: true}
            - {name: sockets, mountPath: /run/shuffled}
            {{- range $index, $path := .Values.settings.data_dirs }}
            - {name: data-{{ $index }}, mountPath: {{ quote $path }}}
            {{- end }}
            {{- if include "shuffled.makesKey" . }}
            - {name: key, mountPath: /etc/shuffled/key, readOnly: true}
            {{- end }}
            {{- if .Values.secretName }}
            - {name: secrets, mountPath: /etc/shuffled/secrets, readOnly: true}
            {{- end }}
            {{- if $opensDevices }}
            - {name: rdma, mountPath: /dev/infiniband}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ quote .Release.Name }}}
        - name: sockets
          hostPath: {path: /run/shuffled, type: DirectoryOrCreate}
        {{- range $index, $path := .Values.settings.data_dirs }}
        - name: data-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if include "shuffled.makesKey" . }}
        - name: key
          secret: {secretName: {{ printf "%s-key" .Release.Name | quote }}, defaultMode: 256}
        {{- end }}
        {{- if .Values.secretName }}
        - name: secrets
          secret: {secretName: {{ quote .Values.secretName }}, defaultMode: 256}
        {{- end }}
        {{- if $opensDevices }}
        - name: rdma
          hostPath: {path: /dev/infiniband, type: Directory}
        {{- end }}
