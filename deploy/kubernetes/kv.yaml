# KV nodes, each on a machine of its own. Drain the last one before lowering `replicas`.
apiVersion: v1
kind: Service
metadata:
  name: copra-kv
spec:
  clusterIP: None
  # Nodes must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
  ports:
    - {name: internal, port: 4200}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: copra-kv
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: copra-kv
spec:
  replicas: 3
  serviceName: copra-kv
  podManagementPolicy: Parallel
  # Lets a restarted node catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
  template:
    metadata:
      labels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
    spec:
      # The links would be variables that begin with COPRA_, as flags do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: kv}
      containers:
        - name: copra
          image: copra
          args:
            - kv-node
            - --addr=0.0.0.0:4200
            - --advertise-addr=$(POD).copra-kv:4200
          env:
            - {name: COPRA_CERTS_DIR, value: /certs}
            - name: COPRA_COORDINATOR
              value: copra-coordinator-0.copra-coordinator:4100,copra-coordinator-1.copra-coordinator:4100,copra-coordinator-2.copra-coordinator:4100
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Empty, and so no zone, unless the cluster copies this label from nodes to pods.
            - name: COPRA_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
          ports:
            - {name: internal, containerPort: 4200}
            - {name: http, containerPort: 4080}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: certs
          secret: {secretName: copra-certs, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
