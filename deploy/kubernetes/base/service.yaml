apiVersion: v1
kind: Service
metadata:
  name: antimode
spec:
  ports:
    - {name: http, port: 8347, targetPort: http}
