{{- if include "shuffled.makesKey" . -}}
{{- $name := printf "%s-key" .Release.Name -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
data:
  # An upgrade keeps the key that is there.
  cluster.key: {{ dig "data" "cluster.key" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
