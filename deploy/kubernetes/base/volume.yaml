apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: antimode
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
