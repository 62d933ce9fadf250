apiVersion: 1
providers:
  - name: antimode
    folder: Antimode
    type: file
    options: {path: /etc/antimode/dashboards}
