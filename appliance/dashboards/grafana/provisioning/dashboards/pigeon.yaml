apiVersion: 1
providers:
  - name: Homing Pigeon
    type: file
    options:
      path: /etc/grafana/dashboards
