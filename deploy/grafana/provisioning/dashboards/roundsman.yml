apiVersion: 1
providers:
  - name: Roundsman
    options:
      path: /etc/grafana/dashboards
