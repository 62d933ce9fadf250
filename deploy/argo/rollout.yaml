apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: assistant
spec:
  replicas: 4
  selector:
    matchLabels: {app: assistant}
  template:
    metadata:
      labels: {app: assistant}
    spec:
      containers:
        - name: assistant
          image: example.com/assistant:1.0
          ports:
            - {name: http, containerPort: 8080}
          env:
            # The application reports this as each event's `variant`.
            - name: VARIANT
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['rollouts-pod-template-hash']"}
  strategy:
    canary:
      stableService: assistant
      canaryService: assistant-canary
      # Without this, an abort moves no traffic while any stable pod is unready. Needs Argo Rollouts 1.9.
      replicaProgressThreshold: {type: Percent, value: 50}
      trafficRouting:
        alb:
          ingress: assistant
          servicePort: 80
          # A cookie keeps a conversation on one arm.
          stickinessConfig: {enabled: true, durationSeconds: 900}
      # Aborts on a revert between the gates too. It must start after the `start` step.
      analysis:
        startingStep: 1
        templates: &antimode
          - templateName: antimode
        args:
          - {name: stage, value: watch}
          - &namespace {name: namespace, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          - &name {name: name, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - &revision
            name: revision
            valueFrom:
              fieldRef: {fieldPath: "metadata.annotations['rollout.argoproj.io/revision']"}
          - &baseline {name: baseline, valueFrom: {podTemplateHashValue: Stable}}
          - &canary {name: canary, valueFrom: {podTemplateHashValue: Latest}}
          - &step {name: step, valueFrom: {fieldRef: {fieldPath: status.currentStepIndex}}}
      steps:
        # A retry comes through here again, and so gets an attempt of its own.
        - analysis:
            templates: *antimode
            args: [{name: stage, value: start},
                   *namespace, *name, *revision, *baseline, *canary, *step]
        - setWeight: 10
        - analysis:
            templates: *antimode
            args: [{name: stage, value: step}, {name: weight, value: "10"},
                   *namespace, *name, *revision, *baseline, *canary, *step]
        - setWeight: 25
        - analysis:
            templates: *antimode
            args: [{name: stage, value: step}, {name: weight, value: "25"},
                   *namespace, *name, *revision, *baseline, *canary, *step]
        - setWeight: 50
        - analysis:
            templates: *antimode
            args: [{name: stage, value: last}, {name: weight, value: "50"},
                   *namespace, *name, *revision, *baseline, *canary, *step]
---
apiVersion: v1
kind: Service
metadata:
  name: assistant
spec:
  selector: {app: assistant}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: assistant-canary
spec:
  selector: {app: assistant}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: assistant
  annotations:
    alb.ingress.kubernetes.io/target-type: ip
spec:
  ingressClassName: alb
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: assistant, port: {name: use-annotation}}
