{{- if dig "limits" "cpu" "" (.Values.resources | default dict) }}
{{- fail "resources.limits.cpu would throttle the fast path when it is needed most: remove it." }}
{{- end }}
{{- $cleansUp := eq .Values.mode "clean-up" -}}
{{- $takesOver := and .Values.takeOver.enabled (not $cleansUp) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "giveway.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "giveway.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0  # A node's old daemon ends before its new one starts.
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "giveway.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "giveway.config" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: {{ not $cleansUp }}
      {{- include "giveway.pullSecrets" . | nindent 6 }}
      enableServiceLinks: false
      hostPID: true  # Threads are named by the host's ids.
      hostNetwork: true  # The kubelet can then probe loopback, and no CNI is waited for.
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
        # The runtimes' own profiles shut a container out of the host's cgroups and processes.
        appArmorProfile: {type: Unconfined}
        seLinuxOptions: {type: spc_t}
      {{- if $cleansUp }}
      initContainers:
        - name: restore
          command: [giveway, restore, --root, /host, --state-dir, /run/giveway]
          {{- include "giveway.nodeContainer" . | nindent 10 }}
      containers:
        - name: done  # Ready means that this node is clean.
          command: [sleep, infinity]
          {{- include "giveway.container" . | nindent 10 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      {{- else }}
      {{- if $takesOver }}
      initContainers:
        - name: take-over
          command: [giveway, takeover, --root, /host, --state-dir, /run/giveway]
          args:
            - {{ dig "kubernetes" "cgroupRoot" "/" (.Values.config | default dict) | print "--cgroup-root=" | quote }}
            {{- range .Values.takeOver.keep }}
            - --keep={{ . }}
            {{- end }}
            {{- if eq .Values.mode "dry-run" }}
            - --dry-run
            {{- end }}
          {{- include "giveway.nodeContainer" . | nindent 10 }}
            - {name: cpu-manager, mountPath: /host/var/lib/kubelet/cpu_manager_state, readOnly: true}
      {{- end }}
      containers:
        - name: giveway
          command: [giveway, run, --kubernetes, --root, /host, --state-dir, /run/giveway]
          args: [--config, /etc/giveway/config.yaml{{ if eq .Values.mode "dry-run" }}, --dry-run{{ end }}]
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          startupProbe:
            httpGet: &health {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: *health
            timeoutSeconds: 5
          # The guardian restarts a hung worker within seconds. This is for the guardian.
          livenessProbe:
            httpGet: *health
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "giveway.nodeContainer" . | nindent 10 }}
            - {name: config, mountPath: /etc/giveway, readOnly: true}
      {{- end }}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # Shared with any other giveway on the node, so that two cannot manage one cgroup.
        - {name: claims, hostPath: {path: /run/giveway, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        {{- if $takesOver }}
        - {name: cpu-manager, hostPath: {path: "{{ .Values.takeOver.kubeletDir }}/cpu_manager_state", type: File}}
        {{- end }}
