# SQL nodes, which clients reach at copra-sql:4000.
apiVersion: v1
kind: Service
metadata:
  name: copra-sql
spec:
  selector: {app.kubernetes.io/name: copra, app.kubernetes.io/component: sql}
  ports:
    - {name: mysql, port: 4000}
    - {name: grpc, port: 4001}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: copra-sql
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: sql}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: copra-sql
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: sql}
  template:
    metadata:
      labels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: sql}
    spec:
      # The links would be variables that begin with COPRA_, as flags do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: copra, app.kubernetes.io/component: sql}
      containers:
        - name: copra
          image: copra
          args:
            - sql-node
            - --mysql-addr=0.0.0.0:4000
            - --grpc-addr=0.0.0.0:4001
          env:
            - {name: COPRA_CERTS_DIR, value: /certs}
            - name: COPRA_COORDINATOR
              value: copra-coordinator-0.copra-coordinator:4100,copra-coordinator-1.copra-coordinator:4100,copra-coordinator-2.copra-coordinator:4100
            - name: COPRA_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: copra-root, key: password}
          ports:
            - {name: mysql, containerPort: 4000}
            - {name: grpc, containerPort: 4001}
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
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: copra-certs, defaultMode: 288} # 0440
