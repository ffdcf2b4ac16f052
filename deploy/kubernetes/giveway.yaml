---
# Source: giveway/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "giveway"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
---
# Source: giveway/templates/configmaps.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "giveway"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
data:
  config.yaml: |
    kubernetes:
      pauseConfigMap: giveway/giveway-pause
    listen: 127.0.0.1:9747
---
# Source: giveway/templates/configmaps.yaml
# Every daemon watches this. While it holds `paused: "true"` they lift their limits.
apiVersion: v1
kind: ConfigMap
metadata:
  name: "giveway-pause"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"

---
# Source: giveway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "giveway:giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [slo.koordinator.sh]
    resources: [nodeslos]
    verbs: [list, watch]
  # Not a Role, since Koordinator's namespace need not exist.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["slo-controller-config"]
    verbs: [list, watch]
---
# Source: giveway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "giveway:giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "giveway:giveway"
subjects:
  - kind: ServiceAccount
    name: "giveway"
    namespace: "giveway"
---
# Source: giveway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "giveway"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["giveway-pause"]
    verbs: [list, watch]
---
# Source: giveway/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "giveway"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "giveway"
subjects:
  - kind: ServiceAccount
    name: "giveway"
    namespace: "giveway"

---
# Source: giveway/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "giveway"
  namespace: "giveway"
  labels:
    app.kubernetes.io/name: giveway
    app.kubernetes.io/instance: "giveway"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: giveway
      app.kubernetes.io/instance: "giveway"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0  # A node's old daemon ends before its new one starts.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: giveway
        app.kubernetes.io/name: giveway
      annotations:
        checksum/config: 211b38111524d5be2d8900e28559326001704731732235e7a65f2db27c7cdecd
    spec:
      serviceAccountName: "giveway"
      automountServiceAccountToken: true
      imagePullSecrets: []
      enableServiceLinks: false
      hostPID: true  # Threads are named by the host's ids.
      hostNetwork: true  # The kubelet can then probe loopback, and no CNI is waited for.
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
        # The runtimes' own profiles shut a container out of the host's cgroups and processes.
        appArmorProfile: {type: Unconfined}
        seLinuxOptions: {type: spc_t}
      containers:
        - name: giveway
          command: [giveway, run, --kubernetes, --root, /host, --state-dir, /run/giveway]
          args: [--config, /etc/giveway/config.yaml]
          ports:
            - {name: metrics, containerPort: 9747}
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
          image: "giveway:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              memory: 240Mi
            requests:
              cpu: 100m
              memory: 96Mi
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
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: false}
            - {name: claims, mountPath: /host/run/giveway}
            - {name: state, mountPath: /run/giveway}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/giveway, readOnly: true}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        # Shared with any other giveway on the node, so that two cannot manage one cgroup.
        - {name: claims, hostPath: {path: /run/giveway, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: "/run/giveway", type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: config, configMap: {name: "giveway"}}
