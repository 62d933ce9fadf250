apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: assistant
spec:
  provider: istio
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: assistant}
  service: {port: 80, targetPort: 8080}
  analysis:
    # Also the life of the primary's cookie, so keep it at least `guard.unit_window`.
    interval: 5m
    threshold: 5
    # Flagger asks for a revert only while this percentage of pods is ready, by default all of them.
    # With fewer it rolls back by itself, after `progressDeadlineSeconds`. Run at least two pods.
    primaryReadyThreshold: 50
    canaryReadyThreshold: 50
    # End below 100, or the last step has no baseline.
    stepWeights: [10, 25, 50]
    sessionAffinity:
      cookieName: assistant-canary
      primaryCookieName: assistant-primary
      maxAge: 3600
    # No `rollout` or `pre-rollout` hook: Flagger would count an outage of Antimode against the canary.
    webhooks:
      - name: antimode-start
        type: confirm-rollout
        url: http://antimode.antimode:8347/v1/flagger/confirm-rollout
        metadata: &antimode
          token: ${ANTIMODE_CONTROLLER_TOKEN}
      - name: antimode-step
        type: confirm-traffic-increase
        url: http://antimode.antimode:8347/v1/flagger/confirm-traffic-increase
        muteAlert: true
        metadata: *antimode
      - name: antimode-promote
        type: confirm-promotion
        url: http://antimode.antimode:8347/v1/flagger/confirm-promotion
        metadata: *antimode
      - name: antimode-revert
        type: rollback
        url: http://antimode.antimode:8347/v1/flagger/rollback
        metadata: *antimode
      - name: antimode-weight
        type: event
        url: http://antimode.antimode:8347/v1/flagger/event
        timeout: 2s
        metadata: *antimode
      - name: antimode-end
        type: post-rollout
        url: http://antimode.antimode:8347/v1/flagger/post-rollout
        metadata: *antimode
---
apiVersion: apps/v1
kind: Deployment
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
            # Each event's `variant`. Flagger labels the primary's pods `assistant-primary`.
            - name: VARIANT
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app']"}
