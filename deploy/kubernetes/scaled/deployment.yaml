apiVersion: apps/v1
kind: Deployment
metadata:
  name: antimode
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: antimode}
      containers:
        - name: antimode
          args: [serve, -c, /etc/antimode, --role, api, --role, jobs]
          # Named, so that a pod cannot start without them and keep a state of its own.
          env:
            - name: ANTIMODE_KAFKA
              valueFrom: {secretKeyRef: {name: antimode, key: ANTIMODE_KAFKA}}
            - name: ANTIMODE_REDIS
              valueFrom: {secretKeyRef: {name: antimode, key: ANTIMODE_REDIS}}
      volumes:
        - {name: data, persistentVolumeClaim: null, emptyDir: {}}
