{{- define "giveway.selector" -}}
app.kubernetes.io/name: giveway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the chart's context and the suffix of an object's name. */}}
{{- define "giveway.metadata" -}}
{{- $top := index . 0 -}}
name: {{ print $top.Release.Name (index . 1) | quote }}
namespace: {{ $top.Release.Namespace | quote }}
labels:
  {{- include "giveway.selector" $top | nindent 2 }}
{{- end }}

{{/* The same for an object of no namespace, which releases in two namespaces must not share. */}}
{{- define "giveway.clusterMetadata" -}}
{{- $top := index . 0 -}}
name: {{ print $top.Release.Namespace ":" $top.Release.Name (index . 1) | quote }}
labels:
  {{- include "giveway.selector" $top | nindent 2 }}
{{- end }}

{{/* The user's settings, with those that follow from the other values. */}}
{{- define "giveway.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- if hasKey $config "listen" }}{{ fail "config.listen would part the probes from the daemon: set metrics.host and metrics.port instead." }}{{ end -}}
{{- if dig "kubernetes" "pauseConfigMap" "" $config }}{{ fail "config.kubernetes.pauseConfigMap is set by the chart: remove it, and pause with paused=true." }}{{ end -}}
{{- $ours := dict "listen" (printf "%s:%d" .Values.metrics.host (int .Values.metrics.port)) -}}
{{- $_ := set $ours "kubernetes" (dict "pauseConfigMap" (printf "%s/%s-pause" .Release.Namespace .Release.Name)) -}}
{{- mergeOverwrite $config $ours | toYaml -}}
{{- end }}

{{/* These two are "true" or empty. */}}
{{- define "giveway.publishes" -}}
{{- if and (eq .Values.mode "enforce") (dig "kubernetes" "publishResources" false (.Values.config | default dict)) }}true{{ end -}}
{{- end }}

{{- define "giveway.evicts" -}}
{{- if and (eq .Values.mode "enforce") (has true (values (dig "evictors" dict (.Values.config | default dict)))) }}true{{ end -}}
{{- end }}

{{- define "giveway.pullSecrets" -}}
imagePullSecrets:
  {{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
  {{- else }} []
  {{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "giveway.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  {{- range $name, $value := .Values.env }}
  - name: {{ quote $name }}
    value: {{ quote $value }}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* A container that works on the node. It ends with its mounts, so that more can follow. */}}
{{- define "giveway.nodeContainer" -}}
{{ include "giveway.container" . }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add:
      # To load the probes.
      - BPF
      - PERFMON
      # For the fast path's real-time priority, and to migrate other users' threads.
      - SYS_NICE
      # To read and set the core-scheduling cookies of other users' threads.
      - SYS_PTRACE
      {{- if .Values.privileges.network }}
      # To shape egress traffic.
      - NET_ADMIN
      {{- end }}
volumeMounts:
  - {name: proc, mountPath: /host/proc, readOnly: {{ not .Values.privileges.sysctls }}}
  - {name: sys, mountPath: /host/sys, readOnly: true}
  - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: {{ eq .Values.mode "dry-run" }}}
  - {name: claims, mountPath: /host/run/giveway}
  - {name: state, mountPath: /run/giveway}
  - {name: tmp, mountPath: /tmp}
{{- end }}
