# One replica, with its log and state on a volume. Create the Secret `antimode` first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: antimode
labels:
  - pairs: {app.kubernetes.io/name: antimode}
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - volume.yaml
configMapGenerator:
  - name: antimode
    # One file for each application.
    files: [antimode.yaml]
    # Under one name a change reaches the running pods, which reload it.
    options: {disableNameSuffixHash: true}
