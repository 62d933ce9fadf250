# They score, and take no requests. More of them than ANTIMODE_KAFKA_SHARDS would stand idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: antimode-worker
  labels: {app.kubernetes.io/name: antimode-worker}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: antimode-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: antimode-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: antimode
          image: antimode:0.1.0
          args: [serve, -c, /etc/antimode, --role, worker]
          ports:
            - {name: http, containerPort: 8347}
          envFrom:
            - secretRef: {name: antimode}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/antimode, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: antimode}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: antimode-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: antimode-worker}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
