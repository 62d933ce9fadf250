# Alerts show in Alertmanager's page. Give the receiver an address to be told of them.
route:
  receiver: team
  group_by: [alertname, job, rollout]
receivers:
  - name: team
