# Never run by this project's tests. It expects:
#   kubectl create configmap lockgroove --from-file=topology.toml
#   kubectl create secret generic lockgroove --from-file=client.properties --from-file=secret
apiVersion: v1
kind: Service
metadata:
  name: lockgroove
spec:
  clusterIP: None
  selector: { app: lockgroove }
  ports:
    - { name: metrics, port: 9464 }
---
apiVersion: apps/v1
kind: StatefulSet # A worker that keeps its disk restarts without a restore.
metadata:
  name: lockgroove
spec:
  serviceName: lockgroove
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: lockgroove }
  template:
    metadata:
      labels: { app: lockgroove }
    spec:
      enableServiceLinks: false # They would set LOCKGROOVE_* variables of their own.
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: worker
          image: lockgroove
          imagePullPolicy: IfNotPresent
          args: [worker, --json, --http, "0.0.0.0:9464"]
          env:
            - { name: LOCKGROOVE_BOOTSTRAP, value: "kafka:9093" }
            - { name: LOCKGROOVE_TOPOLOGY, value: /etc/lockgroove/topology.toml }
            - { name: LOCKGROOVE_CLIENT_CONFIG, value: /etc/lockgroove-secret/client.properties }
            - name: LOCKGROOVE_SECRET
              valueFrom:
                secretKeyRef: { name: lockgroove, key: secret }
          ports:
            - { name: metrics, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/lockgroove }
            - { name: topology, mountPath: /etc/lockgroove, readOnly: true }
            - { name: secret, mountPath: /etc/lockgroove-secret, readOnly: true }
      volumes:
        - { name: topology, configMap: { name: lockgroove } }
        - { name: secret, secret: { secretName: lockgroove } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
