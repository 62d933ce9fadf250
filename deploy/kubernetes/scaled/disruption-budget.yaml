apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: antimode
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: antimode}
