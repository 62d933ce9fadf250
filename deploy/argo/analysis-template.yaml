# Needs Argo Rollouts 1.8 or later. Apply it in the application's namespace.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: antimode
spec:
  args:
    - {name: url, value: "http://antimode.antimode:8347"}
    - name: token
      valueFrom: {secretKeyRef: {name: antimode-controller, key: token}}
    - {name: stage}
    - {name: namespace}
    - {name: name}
    - {name: revision}
    - {name: baseline}
    - {name: canary}
    - {name: step}
    - {name: weight, value: ""}
  metrics:
    - name: antimode
      # It asks until there is an answer, but Argo refuses a step's analysis that has no count.
      interval: 10s
      count: 1000000000
      # Wait and stop meet neither condition.
      successCondition: result.verdict == "promote"
      failureCondition: result.verdict == "revert"
      consecutiveSuccessLimit: 1
      failureLimit: 0
      inconclusiveLimit: 1000000000
      # An outage of Antimode holds the step. By default the fifth error would abort it.
      consecutiveErrorLimit: 1000000000
      provider:
        web:
          method: POST
          url: "{{args.url}}/v1/argo"
          headers:
            - {key: Authorization, value: "Bearer {{args.token}}"}
          jsonBody:
            stage: "{{args.stage}}"
            namespace: "{{args.namespace}}"
            name: "{{args.name}}"
            revision: "{{args.revision}}"
            baseline: "{{args.baseline}}"
            canary: "{{args.canary}}"
            step: "{{args.step}}"
            weight: "{{args.weight}}"
