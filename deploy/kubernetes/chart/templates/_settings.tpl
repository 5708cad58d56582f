{{/* The kubelet hands out GPUs, so the daemon does not look for any. */}}
{{- define "shuffled.settings" -}}
{{- mustMergeOverwrite (dict "devices" (dict "nvml_library" "")) .Values.settings | toPrettyJson -}}
{{- end -}}
