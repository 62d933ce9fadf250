# The API and the workers apart, on the Kafka and Redis named by
# ANTIMODE_KAFKA and ANTIMODE_REDIS in the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antimode
resources:
  - ../base
  - disruption-budget.yaml
  - workers.yaml
patches:
  - path: deployment.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: antimode}
